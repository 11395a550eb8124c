"""The pages of costs and of plans."""

from datetime import date
from http import HTTPStatus

from fastapi import APIRouter, Request, Response

from modelyard.costs.plan import Load, plan
from modelyard.costs.report import Line, Period, Statement, group, statement, total
from modelyard.errors import BadInput
from modelyard.gateway.routes import CurrentInstallation, possible_id
from modelyard.measure.profiling.profiles import last_profiled, profiled_targets
from modelyard.submissions.figures import amount
from modelyard.submissions.records import shown_record
from modelyard.typed import parse
from modelyard.web.pages import plots
from modelyard.web.pages.charts import Chart, Mark, Series, linear, over_days, ys
from modelyard.web.pages.responses import MAX_CHOICES, PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)


@router.get("/costs")
def show_costs(
    request: Request, installation: CurrentInstallation, since: str = "", until: str = ""
) -> Response:
    try:
        period = parse(Period, since=since, until=until)
        found = statement(installation.database, period, installation.settings.prices)
    except BadInput as error:
        given = {"since": since, "until": until}
        return page(request, "costs", HTTPStatus.BAD_REQUEST, report=None, given=given, mistake=str(error))
    return page(request, "costs", report=found.report(), plot=_daily_hours(found))


@router.get("/plan")
def show_plan(
    request: Request, installation: CurrentInstallation, model: str = "", rate: str = "", latency: str = ""
) -> Response:
    """The form, and its answer once it has been filled in."""
    database, settings = installation.database, installation.settings
    newest_first = sorted(last_profiled(database).items(), key=lambda item: item[1], reverse=True)
    profiled = [submission_id for (submission_id, _), _ in newest_first]
    record = shown_record(database, possible_id(model), settings) if model else None
    found = mistake = None
    if record and rate:
        try:
            load = parse(Load, rate=rate, latency=latency)
            found = plan(record, load, settings, profiled_targets(database))
        except BadInput as error:
            mistake = str(error)
    return page(
        request,
        "plan",
        HTTPStatus.BAD_REQUEST if mistake else HTTPStatus.OK,
        mistake=mistake,
        models=list(dict.fromkeys(filter(None, [model, *profiled])))[:MAX_CHOICES],
        rate=rate,
        latency=latency or f"{settings.latency_target:g}",
        record=record,
        plan=found,
        curves=record
        and plots.curves(record.newest_profiles, found.latency if found else settings.latency_target),
    )


def _daily_hours(found: Statement) -> Chart | None:
    """A line for each pool. It leaves out the days that are unknown."""
    series = []
    for pool, lines in group(found.lines, lambda line: line.pool).items():
        by_day = group(lines, lambda line: str(line.day))
        series.append(Series(str(pool), [_mark(day, by_day[str(day)]) for day in found.known_days]))
    return Chart(over_days(found.days), linear("GPU-hours", ys(series)), series) if series else None


def _mark(day: date, lines: list[Line]) -> Mark:
    sums = total(None, lines)
    cost = "" if sums.cost is None else f", cost {amount(sums.cost)}"
    return Mark(
        day.toordinal(), sums.gpu_hours or 0, f"{day:%b %d}: {amount(sums.gpu_hours)} GPU-hours{cost}"
    )
