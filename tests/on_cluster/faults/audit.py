"""What has to hold once an installation is at rest and the reaper has passed. Each check yields violations."""

import itertools
import time
from datetime import UTC, datetime

import httpx
import psutil

from tests.on_cluster.faults.testbed import command_of

SERVING = ("deployed", "protected")
EPOCH = datetime.fromtimestamp(0, UTC)
SETTLING_SECONDS = 90  # For deleted pods to go, and restored ones to answer.


def reap_and_audit(fleet):
    testbed = fleet.testbed
    fleet.wait(testbed.is_at_rest, "the runs to end")
    reaper = ("modelyard_reaper", testbed.airflow.start("modelyard_reaper"))
    assert testbed.airflow.outcome(*reaper) == "success", testbed.airflow.log(*reaper, "reap")
    reaped = testbed.airflow.xcom(*reaper, "reap")
    print(fleet.story(), f"reaped: {reaped}", sep="\n")
    deadline = time.monotonic() + SETTLING_SECONDS
    while (found := violations(testbed, fleet)) and time.monotonic() < deadline:
        time.sleep(2)
    assert not found, "\n".join(found)
    return reaped


def violations(testbed, members):
    found = [*promises(testbed), *processes(testbed)]
    for member in members:
        for check in (doubled_rows, made_up_numbers, green_without_work) if member.row else ():
            found += [f"{member.id}: {violation}" for violation in check(testbed, member)]
    return found


def promises(testbed):
    """The four of docs/operations.md, for whatever submissions there are."""
    checks = (leftovers, gpu_time, statuses, replicas, partial_artifacts, histories, green_runs)
    return [violation for check in checks for violation in check(testbed)]


def serving(testbed):
    """Without the blends, which have no service."""
    return testbed.ours(
        "SELECT results.*, uses.service_name FROM submission_results results JOIN submissions USING (submission_id)"
        " LEFT JOIN service_uses uses"
        " ON uses.submission_id = results.submission_id AND purpose = 'model' AND ended_at IS NULL"
        " WHERE results.status = ANY(%s) AND submissions.submissions IS NULL",
        list(SERVING),
    )


def needed_services(testbed):
    """Those of the serving models, and of their reward models."""
    rewards = testbed.ours(
        "SELECT uses.service_name FROM service_uses uses JOIN submissions USING (submission_id)"
        " WHERE purpose = 'reward' AND ended_at IS NULL AND status = ANY(%s)",
        list(SERVING),
    )
    return {row.service_name for row in (*serving(testbed), *rewards)}


def leftovers(testbed):
    wanted = needed_services(testbed)
    for item in testbed.cluster.list("isvc,pods"):
        metadata = item["metadata"]
        service = metadata["labels"].get("serving.kserve.io/inferenceservice", metadata["name"])
        if service not in wanted:
            yield f"The {item['kind']} {metadata['name']} is left."
    names = {(row.service_name, row.served_model) for row in serving(testbed) if row.serving == "shared"}
    if (found := testbed.catalog_entries()) != names:
        yield f"The catalogs have {found}, and should have {names}."
    for key in testbed.uploads():
        yield f"A multipart upload of {key} is left."
    kept = "SELECT uri, base_uri FROM artifact_references JOIN submissions USING (submission_id)"
    for folder in testbed.folders().difference(*testbed.ours(f"{kept} WHERE status != 'torndown'")):
        yield f"The files in {folder} are left."


def gpu_time(testbed):
    counted = sorted(row.name for row in testbed.ours("SELECT name FROM gpu_holds WHERE ended_at IS NULL"))
    if counted != (running := sorted(needed_services(testbed))):
        yield f"GPU time is counted for {counted}, and the services that serve are {running}."


def processes(testbed):
    started = testbed.airflows(
        "SELECT pid, task_id FROM task_instance UNION SELECT pid, task_id FROM task_instance_history"
    )
    tasks = {row.pid: row.task_id for row in started}
    for process in psutil.process_iter():
        if process.pid in tasks and command_of(process).startswith("airflow worker"):
            yield f"The process of {tasks[process.pid]} is left."


def statuses(testbed):
    for row in testbed.ours("SELECT submission_id FROM submissions WHERE status = 'pending'"):
        yield f"{row.submission_id} is still pending."
    for row in testbed.ours("SELECT submission_id, stage FROM stages WHERE state = 'running'"):
        yield f"{row.submission_id} shows {row.stage} as running."
    for row in serving(testbed):
        request = {"model": row.served_model, "prompt": "Hello", "max_tokens": 1}
        headers = {"Authorization": f"Bearer {testbed.ingress.token}"}
        answer = httpx.post(f"{row.endpoint}/v1/completions", json=request, headers=headers, timeout=60)
        if not answer.is_success:
            yield f"{row.submission_id} is {row.status}, and its endpoint answers {answer.status_code}."
    status = dict(testbed.ours("SELECT submission_id, status FROM submissions"))
    for blend, members in testbed.ours("SELECT submission_id, submissions FROM submissions"):
        if members and status[blend] in SERVING and not any(status[each] in SERVING for each in members):
            yield f"{blend} is {status[blend]}, and none of its members serves."


def running_replicas(testbed):
    return {
        each["metadata"]["name"]: each["spec"]["predictor"]["minReplicas"]
        for each in testbed.cluster.list("isvc")
    }


def replicas(testbed):
    rows = serving(testbed)
    for name, count in running_replicas(testbed).items():
        asked = [row.replicas or 1 for row in rows if row.service_name == name]
        if asked and count != max(asked):
            yield f"{name} has {count} replicas, and its users ask for {asked}."


def within_cap(testbed, pool, gpus):
    """At rest, when no profiler and no classifier runs."""
    held = {
        name: count for name, count in running_replicas(testbed).items() if name in needed_services(testbed)
    }
    if sum(held.values()) > gpus:
        yield f"The cap on {pool} is {gpus}, and these serve: {held}."


def partial_artifacts(testbed):
    for (name, _), whole in testbed.served.items():
        if not whole:
            yield f"{name} was created on an artifact that was not whole."


def histories(testbed):
    for row in testbed.ours("SELECT submission_id, status FROM submissions"):
        sql = "SELECT status FROM status_history WHERE submission_id = %s ORDER BY id"
        history = [each.status for each in testbed.ours(sql, row.submission_id)]
        if any(one == other for one, other in itertools.pairwise(history)) or history[-1] != row.status:
            yield f"{row.submission_id} is {row.status}, and its history is {history}."
    doubled = (
        "SELECT submission_id, purpose FROM service_uses WHERE ended_at IS NULL"
        " GROUP BY submission_id, purpose HAVING count(*) > 1"
    )
    for row in testbed.ours(doubled):
        yield f"{row.submission_id} has several services for its {row.purpose}."


def green_runs(testbed):
    for run in (each for each in testbed.runs() if each.state == "success" and each.submission_id):
        key = (run.submission_id, run.dag_id, run.run_id)
        this = "submission_id = %s AND dag_id = %s AND run_id = %s"
        done = {
            row.stage
            for row in testbed.ours(f"SELECT stage FROM stages WHERE {this} AND state = 'success'", *key)
        }
        profiled = testbed.ours(
            f"SELECT target FROM profiles WHERE {this} AND completed_at IS NOT NULL", *key
        )
        (row,) = testbed.ours("SELECT * FROM submissions WHERE submission_id = %s", run.submission_id)
        is_own = run.dag_id.endswith(run.submission_id)
        targets = (
            [each["name"] for each in row.shape["targets"]] if is_own else (run.conf or {}).get("target")
        )
        if (is_own or "deploy" in done) and "deployed" not in done:
            yield f"{run.dag_id} {run.run_id} is green, and deployed nothing."
        if is_own and row.family_friendly_score is None:
            yield f"{run.dag_id} {run.run_id} is green, and there is no score."
        if targets and sorted(each.target for each in profiled) != sorted(targets if is_own else [targets]):
            yield f"{run.dag_id} {run.run_id} is green, with profiles on {profiled} and the targets {targets}."


def runs_in_order(testbed):
    """Where nobody clears a task: a stop ends the work of earlier runs, and only a redeploy undoes it."""
    late = testbed.ours(
        "SELECT DISTINCT late.* FROM stages late JOIN stages early USING (submission_id, dag_id, run_id)"
        " JOIN status_history stop USING (submission_id)"
        " WHERE stop.status IN ('failed', 'inactive', 'torndown')"
        " AND stop.at BETWEEN early.started_at AND late.started_at"
        " AND late.state = 'success' AND late.stage !~ 'clean_up|scale|reserve|delete'"
    )
    for row in late:
        yield f"{row.dag_id} {row.run_id} went on with {row.stage} after {row.submission_id} had been stopped."
    kept = testbed.ours(
        "SELECT uses.* FROM service_uses uses JOIN status_history stop USING (submission_id)"
        " WHERE stop.status IN ('failed', 'inactive', 'torndown')"
        " AND stop.at > uses.started_at AND stop.at < coalesce(uses.ended_at, now())"
    )
    for row in kept:
        yield f"{row.run_id} kept {row.service_name} after {row.submission_id} had been stopped."
    for row in testbed.ours("SELECT * FROM status_history WHERE reason LIKE 'Started again%%'"):
        yield f"A run made {row.submission_id} pending again: {row.reason}"


def was_disturbed(testbed, run, struck):
    """Whether its submission, or a member of it, was stopped since the run was asked for, or is among `struck`."""
    (row,) = testbed.ours("SELECT submissions FROM submissions WHERE submission_id = %s", run.submission_id)
    concerned = [run.submission_id, *(row.submissions or ())]
    stops = (
        "SELECT 1 FROM status_history WHERE submission_id = ANY(%s) AND at > %s"
        " AND (status IN ('inactive', 'torndown') OR reason = 'Cancelled.')"
    )
    # A first run is asked for at intake, and a blend's redeploy may find a member stopped.
    since = EPOCH if row.submissions or run.dag_id.endswith(run.submission_id) else run.queued_at
    return bool(set(concerned).intersection(struck) or testbed.ours(stops, concerned, since))


def rows_of(testbed, member, table, order="id"):
    return testbed.ours(f"SELECT * FROM {table} WHERE submission_id = %s ORDER BY {order}", member.id)


def doubled_rows(testbed, member):
    if len(testbed.ours("SELECT 1 FROM submissions WHERE model_repo = %s", member.repo)) > 1:
        yield "one trigger made several submissions."
    for table in ("profiles", "safety_scores"):
        if len(rows_of(testbed, member, table)) > 1:
            yield f"it has several {table}."
    for profile in rows_of(testbed, member, "profiles"):
        if len(sizes := [level["batch_size"] for level in profile.levels]) > len(set(sizes)):
            yield f"its profile has the levels {sizes}."


def made_up_numbers(testbed, member):
    """Each figure has to follow from the rows beneath it, and those from replies that a server really gave."""
    row, answered = member.row, testbed.ingress.answered
    verdicts = testbed.ours(
        "SELECT flagged FROM safety_verdicts JOIN safety_scores ON id = score_id WHERE submission_id = %s",
        member.id,
    )
    whole = len(verdicts) == testbed.installation.settings["family_friendly"]["samples"]
    score = 1 - sum(each.flagged for each in verdicts) / len(verdicts) if whole else None
    if row.family_friendly_score is not None and row.family_friendly_score != score:
        yield f"its score is {row.family_friendly_score}, from {len(verdicts)} verdicts that give {score}."
    rounds = [each.result for each in rows_of(testbed, member, "stress_rounds")]
    if (replies := len(verdicts) + sum(r["requests"] - r["failures"] for r in rounds)) > answered[
        member.service
    ]:
        yield f"it records {replies} replies, and its service gave {answered[member.service]}."
    complete = [each for each in rows_of(testbed, member, "profiles") if each.completed_at]
    if row.latencies != (complete[0].result["latencies"] if complete else None):
        yield f"its latencies are {row.latencies}, from {len(complete)} complete profiles."
    if (samples := sum(level["samples"] for level in row.latencies or ())) > answered[member.profiler]:
        yield f"its profile has {samples} samples, and its profiler gave {answered[member.profiler]} replies."


def green_without_work(testbed, member):
    row = member.row
    if testbed.run_state(member.submit_run) == "success" and not testbed.run_state(member.own_run):
        yield "its submit run is green, and started no run."
    done = row.status in SERVING and row.latencies and row.family_friendly_score is not None
    if testbed.run_state(member.own_run) == "success" and not done:
        yield f"its run is green, with {row.status}, {row.latencies} and {row.family_friendly_score}."
