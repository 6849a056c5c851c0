"""Rules of the user's own for a task: whether a failure is retried, and how much each try weighs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from ..imports.dotted_paths import import_string
from ..model.errors import ArgumentError, describe
from ..model.instants import span
from ..model.records import Ending, Outcome
from ..model.states import WeightRule
from .arguments import Checker
from .host import Context, current_host

if TYPE_CHECKING:
    from .operator import BaseOperator

_MOST_WEIGHED_TRIES = 100


class RetryAction(Enum):
    RETRY = "retry"
    FAIL = "fail"
    DEFAULT = "default"


@dataclass(frozen=True)
class RetryDecision:
    """What a policy says to do after a failure. A retry still needs one of the task's `retries`."""

    action: RetryAction = RetryAction.DEFAULT
    retry_delay: timedelta | None = None
    reason: str | None = None

    @classmethod
    def fail(cls, reason: str | None = None) -> Self:
        return cls(RetryAction.FAIL, None, reason)

    @classmethod
    def retry(cls, delay: timedelta | None = None, reason: str | None = None) -> Self:
        return cls(RetryAction.RETRY, delay, reason)

    @classmethod
    def default(cls) -> Self:
        return cls()


class _Serializable:
    """The two methods with which Airflow stores a policy. Subclasses define them and call ours."""

    def serialize(self) -> dict[str, Any]:
        return {}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


class RetryPolicy(_Serializable):
    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None = None
    ) -> RetryDecision:
        raise NotImplementedError(f"{type(self).__name__} must define evaluate().")


@dataclass
class RetryRule:
    exception: type[BaseException] | str | Sequence[type[BaseException] | str]
    action: RetryAction = RetryAction.RETRY
    retry_delay: timedelta | None = None
    reason: str | None = None
    match_subclasses: bool = True

    def __post_init__(self) -> None:
        self._kinds = [self.exception] if isinstance(self.exception, type | str) else self.exception
        for kind in self._kinds:
            if isinstance(kind, str) and "." not in kind:
                raise Checker("A RetryRule").error("exception", kind, "a path such as 'builtins.ValueError'")

    def matches(self, exc: BaseException) -> bool:
        lineage = type(exc).__mro__ if self.match_subclasses else [type(exc)]
        return any(_exception_class(kind) in lineage for kind in self._kinds)


def _exception_class(kind: type | str) -> object:
    try:
        return import_string(kind) if isinstance(kind, str) else kind
    except ImportError:
        current_host().write(f"The retry rule for {kind} matches nothing, since that cannot be imported.\n")
        return None


@dataclass
class ExceptionRetryPolicy(RetryPolicy):
    """Decides by the exception, with the first rule that matches it."""

    rules: Sequence[RetryRule]
    default: RetryAction = RetryAction.DEFAULT

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None = None
    ) -> RetryDecision:
        rule = next((rule for rule in self.rules if rule.matches(exception)), None)
        return (
            RetryDecision(rule.action, rule.retry_delay, rule.reason) if rule else RetryDecision(self.default)
        )


def apply_retry_policy(context: Context, error: BaseException, outcome: Outcome) -> None:
    ti = context["ti"]
    host = current_host()
    decision: RetryDecision = ti.task.retry_policy.evaluate(
        exception=error, try_number=ti.try_number, max_tries=ti.max_tries, context=context
    )
    host.write(f"The retry policy says {decision.action.value}. {decision.reason or ''}\n")
    if decision.action is RetryAction.FAIL:
        outcome.ending = Ending.FATAL
    elif decision.action is RetryAction.RETRY and decision.retry_delay is not None:
        outcome.due_at = host.now() + span(decision.retry_delay)


class PriorityWeightStrategy(_Serializable):
    def get_weight(self, ti: Any) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define get_weight(self, ti).")


def weight_rule(check: Checker, name: str, value: Any) -> WeightRule | PriorityWeightStrategy:
    if isinstance(value, str) and "." in value:
        value = import_string(value)()
    return value if isinstance(value, PriorityWeightStrategy) else check.choice(name, value, WeightRule)


def weights(task: BaseOperator) -> tuple[int, ...]:
    """The task's priority weight for each try, if it has a strategy.

    The strategy is asked as the file loads, since the scheduler runs no user code.
    """
    strategy = task.weight_rule
    if not isinstance(strategy, PriorityWeightStrategy):
        return ()
    known = {"task": task, "task_id": task.task_id, "dag_id": task.dag_id, "max_tries": task.retries}
    try:
        return tuple(
            int(strategy.get_weight(SimpleNamespace(try_number=tried + 1, **known)))
            for tried in range(min(task.retries + 1, _MOST_WEIGHED_TRIES))
        )
    except AttributeError as error:
        raise ArgumentError(
            f"The weight_rule of the task {task.task_id!r} can read only try_number, {', '.join(known)} "
            f"of its task instance. {describe(error)}"
        ) from None
