"""The differences that are to stay, each with its reason. Any other difference is a fault of ours."""

from enum import Enum


class Mark(Enum):
    # Airflow's bugs. Tideloop gives the answer that Airflow's documentation promises.
    LABEL_MOVES_EDGE = "bug: a Label on an edge that leaves a group draws that edge from the whole group"
    BLOCK_MISSES_TASK = (
        "bug: `with setup >> teardown` misses a mapped task, and any task after an inner block"
    )
    BLOCKS_CROSS = "bug: blocks of which one is opened on a setup and one on a teardown are linked crosswise"
    EMPTY_GROUP_LOOPS = (
        "bug in 3: an edge from an empty group with no upstream comes from all the DAG's last tasks"
    )
    TEARDOWN_TOO_EARLY = "bug in 2, fixed in 3: a teardown starts while a task in its scope has yet to finish"
    SUCCESS_AFTER_SKIP = "bug in 2, fixed in 3: a task that skips itself also calls on_success_callback"
    SKIP_REWRITES_RESULT = "bug in 2, fixed in 3: a branch turns a task that has already run into skipped"
    CHOICE_IS_LOST = "bug in 3: a branch that skips anything pushes no result"
    FAIL_FAST_SUCCEEDS = (
        "bug: a fail_fast run succeeds, because the tasks after the failure were only skipped"
    )
    FAIL_FAST_GOES_ON = "bug: under fail_fast, the other instances of the failed mapped task still run"
    EXPANDS_TOO_EARLY = (
        "bug: under a one_* rule a task is expanded before its source has run, and is upstream_failed"
    )
    GROUP_AS_SOURCE = "bug: nothing can be expanded over the results of a mapped group"
    UNDEFINED_IS_PASSED = "bug: native rendering hands the task an undefined object instead of failing"
    DATA_IS_RENDERED = "bug in 2, fixed in 3: expand_kwargs renders another task's result as a template"
    ONE_RESULT_IS_BARE = "bug in 3: the results of a mapped group are a list, unless there is just one"
    RUN_ENDS_TOO_EARLY = (
        "bug: the scheduler ends a run if its last task's index 0 is skipped in the pass that expands it"
    )
    DEFAULT_IS_IGNORED = "bug in 3: xcom_pull ignores `default` unless it is given map_indexes"
    CALLBACK_IS_LOST = "bug: a callback raises before it is called, for a mapped task that has no arguments"

    # The same, in timetables.
    WRONG_WAY = "bug: near a clock change, the previous tick of a cron can lie ahead, or its next tick behind"
    DRIFT = "bug: a cron for every hour of some days is an hour off after it has waited across a clock change"
    SEVERAL_IN_GAP = (
        "bug: of several ticks in the spring gap, the first runs looking ahead, and the last looking back"
    )

    # Airflow's answer hangs on an order that it does not fix.
    RULE_OR_SOURCE = (
        "order: a mapped task is skipped or upstream_failed, as its rule or its source is looked at first"
    )
    ANY_TASK = "order: in 2, a DAG's callback gets whichever task the database returns last"
    TRY_NEVER_BEGUN = "order: a task that is skipped while it waits for a slot has had a try counted"

    # The same result in another form, or more of it.
    ONE_ROW_OR_MANY = (
        "form: a task of a mapped group that never runs has one state, or that state for each index"
    )
    GIVES_MORE = "form: Airflow refuses the file, raises or has None, where Tideloop has the answer"
