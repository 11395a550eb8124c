"""The pages for names and keys."""

from collections.abc import Sequence
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response

from modelyard.canaries import periods
from modelyard.canaries.decisions import next_share
from modelyard.canaries.figures import TITLES, Measure, figure
from modelyard.canaries.periods import Period
from modelyard.canaries.shares import percent
from modelyard.errors import Missing
from modelyard.gateway.routes import CurrentInstallation
from modelyard.lifecycle import name_history, name_reports, names
from modelyard.lifecycle.minimum import open_to_users
from modelyard.lifecycle.requests import OPERATE_DAG
from modelyard.traffic import keys
from modelyard.web.dependencies import CurrentRuns
from modelyard.web.pages import dags
from modelyard.web.pages.charts import Chart, Mark, Series, linear, over_time, xs, ys
from modelyard.web.pages.responses import MAX_CHOICES, PageRoute, page

router = APIRouter(route_class=PageRoute, include_in_schema=False)


@router.get("/keys")
def show_keys(request: Request, installation: CurrentInstallation) -> Response:
    return page(request, "keys", keys=keys.page(installation.database).keys, now=datetime.now(UTC))


@router.get("/names")
def show_names(request: Request, installation: CurrentInstallation) -> Response:
    database, settings = installation.database, installation.settings
    serving = open_to_users(database, settings.family_friendly.minimum)[:MAX_CHOICES]
    return page(
        request,
        "names",
        names=name_reports.page(database, settings).names,
        removed=name_history.removed(database, MAX_CHOICES),
        serving=serving,
        percent=percent,
    )


@router.get("/names/{name}")
def show_name(request: Request, installation: CurrentInstallation, runs: CurrentRuns, name: str) -> Response:
    database, settings = installation.database, installation.settings
    history = name_reports.history(database, name)
    try:
        report = name_reports.report(database, settings, names.load(database, name))
    except Missing:
        return page(request, "removed_name", history=history, titles=TITLES, figure=figure)
    past = periods.of_latest_canary(database, report.name)
    serving = open_to_users(database, settings.family_friendly.minimum)
    needs_a_run = report.rollback and report.rollback.kind == "redeploys"
    return page(
        request,
        "name",
        name=report,
        history=history,
        plots={title: plot for measure, title in TITLES.items() if (plot := _plot(measure, past))},
        candidates=[each for each in serving[:MAX_CHOICES] if each != report.submission_id],
        canary_may_grow=report.canary and report.canary.submission_id in serving,
        next_share=next_share(report.canary.share if report.canary else 0, settings.canary),
        unable_dags=dags.unable(runs, needed=[OPERATE_DAG] if needs_a_run else []),
        titles=TITLES,
        figure=figure,
        percent=percent,
    )


def _plot(measure: Measure, found: Sequence[Period]) -> Chart | None:
    scale, unit = (1, "s") if measure == "latency" else (100, "%")

    def marks(side: str) -> list[Mark]:
        return [
            Mark(
                period.until.timestamp(),
                value * scale,
                f"{period.until:%b %d %H:%M}, at {percent(period.share)}: {figure(measure, value)}",
            )
            for period in found
            if (value := getattr(period, side).mean(measure)) is not None
        ]

    if not found:
        return None
    series = [Series(found[0].stable_id, marks("stable")), Series(found[0].canary_id, marks("canary"))]
    if not xs(series):
        return None
    return Chart(over_time(xs(series)), linear(f"{TITLES[measure]} ({unit})", ys(series)), series)
