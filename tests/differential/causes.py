"""Recognize each marked difference, by the narrowest signs that the file and the two outcomes give."""

import re
from ast import literal_eval
from itertools import pairwise

from .marks import Mark
from .outcomes import task_of

NEVER_RAN = {"skipped", "upstream_failed"}


def node_of(file, task_id):
    return next(node for node in file.tasks if node.task_id == task_id)


def sources_of(file, node):
    """The nodes that a task or its group is expanded over."""
    names = set(re.findall(r"\b[tg]\d+\b", node.expansion))
    return [other for other in (*file.tasks, *file.mapped_groups) if other.name in names]


def fails_fast(file):
    return bool(re.search("fail_(fast|stop)=True", file.source))


def of_load(file, difference):
    if "is not allowed with trigger rule 'always'" in str(difference.theirs):
        return Mark.GIVES_MORE
    error = difference.theirs or difference.ours
    return of_edges(file) if re.search("Cycle|all_success|ALL_SUCCESS", error) else None


def of_edges(file):
    if any(len({"<<" in opening for opening in node.blocks}) > 1 for node in file.tasks):
        return Mark.BLOCKS_CROSS
    if any(node.blocks and ".expand" in node.call for node in file.tasks):
        return Mark.BLOCK_MISSES_TASK
    if any(follows_inner_block(earlier.blocks, later.blocks) for earlier, later in pairwise(file.tasks)):
        return Mark.BLOCK_MISSES_TASK
    groups = {node.name: node.groups for node in file.tasks}
    for up, down in re.findall(r"(\w+) >> Label\('why'\) >> (\w+)", file.source):
        is_at_top = groups.get(up) == ()
        if not is_at_top and groups.get(up) != groups.get(down, down):
            return Mark.LABEL_MOVES_EDGE
    if file.airflow == 3 and re.search(r"as g\d+:\n( +.*g\d+.*\n)? +pass\n", file.source):
        return Mark.EMPTY_GROUP_LOOPS
    return None


def follows_inner_block(earlier, later):
    """Whether the blocks around two tasks in a row show that an inner one has closed, and the outer one has not."""
    return bool(later) and earlier[:1] == later[:1] and earlier != later[: len(earlier)]


def is_teardown_too_early(case, task_id):
    """Whether Airflow 2 ran a teardown before a task upstream of it, and Tideloop did not."""
    name = node_of(case.file, task_id).name
    if case.airflow != 2 or f"{name}.as_teardown" not in case.file.source:
        return False
    orders = [side.events(side.before(task_id) | {task_id}) for side in (case.theirs, case.ours)]
    own = case.theirs.events({task_id})
    return bool(own) and own[0] in orders[1] and orders[0].index(own[0]) < orders[1].index(own[0])


def of_form(case, task_id):
    """A difference in a task's instances that changes nothing for the tasks after it."""
    theirs, ours = case.theirs, case.ours
    states = theirs.states(task_id)
    if states != ours.states(task_id) or theirs.events({task_id}) != ours.events({task_id}):
        return None
    their_rows, our_rows = theirs.instances(task_id), ours.instances(task_id)
    if their_rows.keys() != our_rows.keys():
        is_in_group = ".expand" not in node_of(case.file, task_id).call
        return Mark.ONE_ROW_OR_MANY if is_in_group and len(states) == 1 and states <= NEVER_RAN else None
    changed = [(row, our_rows[name]) for name, row in their_rows.items() if row != our_rows[name]]
    if all(row == ("skipped", tries + 1) and state == "skipped" for row, (state, tries) in changed):
        return Mark.TRY_NEVER_BEGUN
    return None


def of_task(case, task_id):
    file = case.file
    node = node_of(file, task_id)
    theirs, ours = case.theirs.states(task_id), case.ours.states(task_id)
    is_unexpanded = task_id in case.theirs.tasks
    sources = sources_of(file, node)
    every_source = [source for other in file.tasks for source in sources_of(file, other)]
    if "scheduled" in theirs:
        return Mark.RUN_ENDS_TOO_EARLY
    if node.expansion and has_lost_callback(case, task_id):
        return Mark.CALLBACK_IS_LOST
    if "{{ nothing }}" in node.call and "render_template_as_native_obj" in file.source:
        return Mark.UNDEFINED_IS_PASSED
    if "failed" in theirs and any(source.returned == task_id for source in every_source):
        return Mark.GROUP_AS_SOURCE
    if is_unexpanded and theirs == {"upstream_failed"} and any(source.returned for source in sources):
        return Mark.GROUP_AS_SOURCE
    if is_unexpanded and sources and theirs == {"upstream_failed"} and "trigger_rule='one_" in node.call:
        return Mark.EXPANDS_TOO_EARLY
    if is_unexpanded and sources and theirs | ours == NEVER_RAN:
        return Mark.RULE_OR_SOURCE
    if fails_fast(file) and "failed" in ours and "skipped" in ours:
        return Mark.FAIL_FAST_GOES_ON
    if (
        case.airflow == 2
        and theirs == {"skipped"}
        and is_ruled_out(case.ours, task_id)
        and not ours <= NEVER_RAN
    ):
        return Mark.SKIP_REWRITES_RESULT
    return None


def has_lost_callback(case, task_id):
    """Whether all that Airflow lacks is the callbacks of tries that failed before their function ran.

    Airflow 3 raises there before it has reported the state, which leaves the instance running in the recording.
    """
    theirs = case.theirs.events({task_id})
    ours = case.ours.events({task_id})
    ran = {who for who, event in ours if event == "run"}
    if theirs == ours or theirs != [(who, event) for who, event in ours if who in ran]:
        return False
    our_rows = case.ours.instances(task_id)
    return all(
        row[0] == "running" or row == our_rows.get(name)
        for name, row in case.theirs.instances(task_id).items()
    )


def is_ruled_out(outcome, task_id):
    """Whether a branch or a short circuit has decided against the task."""
    for name, record in outcome.xcoms.items():
        branch, key = name.split()
        if key == "skipmixin_key":
            is_child = branch.partition("[")[0] in outcome.edges[task_id]
            if (
                task_id in record["skipped"]
                if "skipped" in record
                else is_child and task_id not in record["followed"]
            ):
                return True
    return False


def of_state(case):
    has_failure = any(state == "failed" for state, *_ in case.theirs.tasks.values())
    if fails_fast(case.file) and has_failure and case.theirs.state == "success":
        return Mark.FAIL_FAST_SUCCEEDS
    return None


def has_lost_choice(case, task_id):
    their_xcoms = case.theirs.xcoms
    is_lost = f"{task_id} return_value" in case.ours.xcoms.keys() - their_xcoms.keys()
    return case.airflow == 3 and is_lost and f"{task_id} skipmixin_key" in their_xcoms


def of_xcom(case, difference):
    name, key = difference.where.split()
    return Mark.CHOICE_IS_LOST if key == "return_value" and has_lost_choice(case, name) else None


def pull_of(difference):
    """The arguments of `xcom_pull`, if the fact is its answer."""
    kind, _, arguments = difference.where[2].partition(" ")
    return literal_eval(arguments) if kind == "pull" else None


def tasks_seen(case, difference):
    """The tasks whose XComs a fact may show, apart from those upstream."""
    who, _, fact = difference.where
    pull = pull_of(difference)
    if pull is not None:
        task_ids = pull.get("task_ids", list(case.ours.edges))
        return [task_ids] if isinstance(task_ids, str) else task_ids
    if fact == "own_result":
        return [task_of(who)]
    if fact in ("a", "field"):
        call = node_of(case.file, task_of(who)).call
        return re.findall(r"xcom_pull\(task_ids=\[?'([\w.]+)'", call)
    return []


def of_fact(case, difference):
    who, _, fact = difference.where
    pull = pull_of(difference) or {}
    theirs, ours = difference.theirs, difference.ours
    if who == "dag":
        return of_run_callback(case, fact)
    if any(has_lost_choice(case, task_id) for task_id in tasks_seen(case, difference)):
        return Mark.CHOICE_IS_LOST
    if case.airflow == 2 and (theirs, ours) == ("2024-01-02", "{{ ds }}"):
        return Mark.DATA_IS_RENDERED
    if case.airflow == 3 and fact == "b" and is_bare_result(case, who, theirs, ours):
        return Mark.ONE_RESULT_IS_BARE
    if case.airflow == 3 and "default" in pull and repr(ours).replace("'none'", "None") == repr(theirs):
        return Mark.DEFAULT_IS_IGNORED
    if case.airflow == 3 and pull.get("key", "") is None and theirs == "<raises>":
        return Mark.GIVES_MORE
    if case.airflow == 3 and fact == "width" and theirs is None:
        return Mark.GIVES_MORE
    return None


def is_bare_result(case, who, theirs, ours):
    """Whether the argument `b`, which holds a mapped group's results, lacks only the list around the one result."""
    call = node_of(case.file, task_of(who)).call
    shapes = {
        r"b=g\d+": lambda b: [b],
        r"b=\[g\d+": lambda b: [[b[0]], 1],
        r"b=dict\(x=g\d+": lambda b: {"x": [b["x"]]},
    }
    return any(re.search(shape, call) and wrap(theirs) == ours for shape, wrap in shapes.items())


def of_run_callback(case, fact):
    theirs = case.theirs
    if not theirs.events({"dag"}):
        has_unexpanded = any(node.expansion and node.task_id in theirs.tasks for node in case.file.tasks)
        return Mark.CALLBACK_IS_LOST if case.airflow == 2 and has_unexpanded else None
    if case.airflow == 2 and fact == "task":
        return Mark.ANY_TASK
    if case.airflow == 3 and all(state != theirs.state for state, *_ in theirs.tasks.values()):
        return Mark.GIVES_MORE  # with no task in the run's own state, Airflow 3 gives hardly any context
    return None
