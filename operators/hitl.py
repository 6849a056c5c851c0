"""Human-in-the-loop operators: tasks that wait for a person's answer, and hold no slot or process meanwhile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar, NoReturn, TypedDict, cast
from urllib.parse import quote, urlencode

from ..engine.authoring.arguments import Checker, listed
from ..engine.authoring.host import Context, current_host, drive, now
from ..engine.authoring.operator import BaseOperator
from ..engine.authoring.params import Param, ParamsDict
from ..engine.authoring.questions import HITLUser, upsert_hitl_detail
from ..engine.model.errors import AirflowException, TaskAwaitingInput
from .branch import SkipMixin

_STEPS = ("execute", "execute_complete", "resume_execution")


class HITLTriggerEventError(Exception):
    """A task has resumed with an error in place of an answer."""


class HITLTimeoutError(HITLTriggerEventError):
    """Nobody answered in time, and the task has no defaults."""


class HITLRejectException(AirflowException):
    """An ApprovalOperator with `fail_on_reject` was rejected."""


class HITLTriggerEventSuccessPayload(TypedDict, total=False):
    chosen_options: list[str]
    params_input: dict[str, Any]
    responded_at: datetime
    responded_by_user: HITLUser | None
    timedout: bool


def request_input(**_: Any) -> NoReturn:
    """Fail as it does on Airflow 3.3."""
    raise AirflowException("request_input() needs Airflow 3.4. Put a HITLOperator before this task instead.")


class HITLOperator(BaseOperator):
    """Ask a person to choose among `options`, and to fill in a form of `params`. Its XCom is the answer."""

    template_fields = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        options: list[str],
        body: str | None = None,
        defaults: str | list[str] | None = None,
        multiple: bool = False,
        params: Mapping[str, Any] | None = None,
        notifiers: Any = None,
        assigned_users: HITLUser | list[HITLUser] | None = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.execution_timeout and not response_timeout:  # This is how Airflow 3.1 took it.
            response_timeout = self.execution_timeout
            self.execution_timeout = None
        self.response_timeout = self._tl_check.maybe_duration("response_timeout", response_timeout)
        self.subject = subject
        self.body = body
        self.options = options
        self.defaults = [defaults] if isinstance(defaults, str) else defaults
        self.multiple = multiple
        self.notifiers: Sequence[Any] = listed(notifiers)
        self.assigned_users = [assigned_users] if isinstance(assigned_users, dict) else assigned_users
        self.hitl_summary_extra: dict[str, Any] = {"timeout_datetime": None}
        self._tl_read_form(params)
        self._tl_check_assigned_users()
        self.validate_options()
        self.validate_params()
        self.validate_defaults()

    @property
    def _tl_check(self) -> Checker:
        return Checker(f"The task {self.task_id!r}")

    def _tl_read_form(self, params: Mapping[str, Any] | None) -> None:
        """Keep the task's own params, without its DAG's.

        One that the person must fill in is None in the context, where it would otherwise fail the task.
        """
        dag = self.get_dag()
        inherited = dag.params.declared if dag else {}
        own = {name: param for name, param in ParamsDict(params).items() if inherited.get(name) is not param}
        self._tl_required = {name: param for name, param in own.items() if param.tl_is_required}
        blanks = {name: Param(None, param.description) for name, param in self._tl_required.items()}
        self.params = self._tl_params = ParamsDict(own | blanks)

    @property
    def _tl_form(self) -> ParamsDict:
        params: object = self.params  # Under Airflow 2's rules, a running task has plain values here.
        form = ParamsDict(params if isinstance(params, ParamsDict) else self._tl_params)  # pyright: ignore[reportUnnecessaryIsInstance]
        form.merge(self._tl_required)
        return form

    def _tl_check_assigned_users(self) -> None:
        users: Any = self.assigned_users
        for user in users or ():
            match user:
                case {"id": _, "name": _}:
                    pass
                case _:
                    raise self._tl_check.error(
                        "assigned_users", users, "a list of dicts with an id and a name"
                    )

    def validate_options(self) -> None:
        if not self.options or isinstance(self.options, str):
            raise self._tl_check.error("options", self.options, "a list of at least one option")

    def validate_params(self) -> None:
        if "_options" in self.params:
            raise self._tl_check.error("params", "_options", "named otherwise, since links use that name")

    def validate_defaults(self) -> None:
        if not set(self.defaults or ()) <= set(self.options):
            raise self._tl_check.error("defaults", self.defaults, f"among its options, {self.options}")
        if len(self.defaults or ()) > 1 and not self.multiple:
            raise self._tl_check.error("defaults", self.defaults, "one option, unless multiple is True")

    def validate_chosen_options(self, chosen_options: list[str]) -> None:
        """Raise if the task does not offer what was chosen, as after an edit during the wait."""
        if not set(chosen_options) <= set(self.options):
            raise ValueError(f"The answer {chosen_options} is not among the options {self.options}.")

    def validate_params_input(self, params_input: Mapping[str, Any]) -> None:
        """Check the form's values, and make them the task's params."""
        form = self._tl_form
        for name, value in params_input.items():
            form[name] = value
        self.params = form

    @property
    def serialized_params(self) -> dict[str, dict[str, Any]]:
        return {name: param.serialize() | {"source": "task"} for name, param in self._tl_form.items()}

    @property
    def hitl_summary(self) -> dict[str, Any]:
        """What was asked and answered, for callbacks and listeners."""
        names = ("subject", "body", "options", "defaults", "multiple", "assigned_users")
        asked = {name: getattr(self, name) for name in names}
        return asked | {"serialized_params": self.serialized_params or None} | self.hitl_summary_extra

    @property
    def tl_is_resumable(self) -> bool:
        return not any(map(self.tl_is_overridden, _STEPS))

    def _tl_note(self, **facts: Any) -> None:
        """Add to the summary in a new dict, since all attempts share the one that the constructor made."""
        self.hitl_summary_extra = self.hitl_summary_extra | facts

    def execute(self, context: Context) -> Any:
        timeout = self.response_timeout or None
        self._tl_note(timeout_datetime=timeout and (now() + timeout).isoformat())
        upsert_hitl_detail(
            None,
            self.options,
            self.subject,
            self.body,
            self.defaults,
            self.multiple,
            self.serialized_params,
            self.assigned_users,
        )
        self.log.info("Waiting for an answer to: %s", self.subject)
        for notifier in self.notifiers:
            drive(current_host().call(notifier, context))
        raise TaskAwaitingInput(method_name="execute_complete", timeout=timeout)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if "error" in event:
            self._tl_note(error_type=event["error_type"])
            self.process_trigger_event_error(event)
        answer: dict[str, Any] = {
            name: event[name] for name in ("chosen_options", "responded_at", "responded_by_user")
        }
        answer["params_input"] = dict[str, Any](event["params_input"] or {})
        self.validate_chosen_options(answer["chosen_options"])
        user = answer["responded_by_user"]
        if user:
            self.validate_params_input(answer["params_input"])
        self._tl_note(**answer | {"responded_at": answer["responded_at"].isoformat()})
        by = user["name"] if user else "its defaults, since nobody answered in time"
        self.log.info("Answered with %s, by %s.", ", ".join(answer["chosen_options"]), by)
        return answer

    def process_trigger_event_error(self, event: dict[str, Any]) -> None:
        kind = HITLTimeoutError if event["error_type"] == "timeout" else HITLTriggerEventError
        raise kind(event)

    def generate_link_to_ui(
        self,
        *,
        task_instance: Any,
        base_url: str | None = None,
        options: str | list[str] | None = None,
        params_input: dict[str, Any] | None = None,
    ) -> str:
        """Link to the page where the task is answered, with some of its form filled in. Opening it answers nothing."""
        chosen = [options] if isinstance(options, str) else list(options or ())
        self.validate_chosen_options(chosen)
        if unknown := set(params_input or ()) - set(self._tl_form):
            raise ValueError(f"The task {self.task_id!r} has no params {sorted(unknown)}.")
        base_url = base_url or current_host().settings.base_url
        query: dict[str, Any] = {"_options": chosen} if chosen else {}
        query |= params_input or {}
        query["map_index"] = task_instance.map_index
        run_id = quote(task_instance.run_id, safe=":+")
        path = f"dags/{task_instance.dag_id}/runs/{run_id}/tasks/{task_instance.task_id}/required_actions"
        return f"{base_url.rstrip('/')}/{path}?{urlencode(query)}"

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, **arguments: Any) -> str:
        """Do as `generate_link_to_ui`, for a notifier."""
        task = context["task"]
        if not isinstance(task, HITLOperator):
            raise ValueError(f"Only a HITLOperator has such a link, and this task is a {task.task_type}.")
        return task.generate_link_to_ui(task_instance=context["task_instance"], **arguments)


class ApprovalOperator(HITLOperator, SkipMixin):
    """Ask for Approve or Reject. A rejection skips the tasks that follow, or with `fail_on_reject` fails this one."""

    inherits_from_skipmixin = True
    FIXED_ARGS: ClassVar[list[str]] = ["options", "multiple"]
    APPROVE = "Approve"
    REJECT = "Reject"

    def __init__(
        self, *, ignore_downstream_trigger_rules: bool = False, fail_on_reject: bool = False, **kwargs: Any
    ) -> None:
        for name in self.FIXED_ARGS:
            if name in kwargs:
                raise ValueError(
                    f"An ApprovalOperator takes no {name}. Use a HITLOperator for other choices."
                )
        super().__init__(options=[self.APPROVE, self.REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self.fail_on_reject = fail_on_reject
        self._tl_note(
            ignore_downstream_trigger_rules=ignore_downstream_trigger_rules, fail_on_reject=fail_on_reject
        )

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        answer = super().execute_complete(context, event)
        is_approved = answer["chosen_options"] == [self.APPROVE]
        self._tl_note(approved=is_approved)
        if is_approved:
            return answer
        if self.fail_on_reject:
            raise HITLRejectException("It was rejected, and has fail_on_reject.")
        after = self.get_flat_relatives() if self.ignore_downstream_trigger_rules else self.downstream_list
        self.skip(ti=context["ti"], tasks=[task for task in after if not task.is_teardown])
        return answer


class HITLBranchOperator(HITLOperator, SkipMixin):
    """Follow the tasks that a person chooses. An option is a task's id, or a key of `options_mapping`."""

    inherits_from_skipmixin = True

    def __init__(self, *, options_mapping: dict[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = options_mapping or {}
        self.validate_options_mapping()
        self._tl_note(options_mapping=self.options_mapping)

    def validate_options_mapping(self) -> None:
        mapping = cast("Mapping[str, object]", self.options_mapping)
        if not all(option in self.options and isinstance(name, str) for option, name in mapping.items()):
            raise self._tl_check.error("options_mapping", mapping, "a dict from its options to task ids")

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        answer = super().execute_complete(context, event)
        chosen: list[str] = answer["chosen_options"]
        branches = [self.options_mapping.get(option, option) for option in chosen]
        self._tl_note(branches_to_execute=branches)
        return self.do_branch(context, branches)


class HITLEntryOperator(HITLOperator):
    """Ask a person to fill in a form of `params`."""

    OK = "OK"

    def __init__(self, **kwargs: Any) -> None:
        if "options" not in kwargs:
            kwargs = {"options": [self.OK], "defaults": [self.OK]} | kwargs
        super().__init__(**kwargs)
