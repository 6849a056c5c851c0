"""Write a random DAG file from a seed.

Each DAG runs one task at a time, in the order of random priorities, and retries only once nothing else can run.
So Airflow and Tideloop take the same one of the many possible orders, and the order itself can be compared.
"""

import re
from ast import literal_eval
from dataclasses import dataclass, field, replace
from random import Random

from . import vocabulary as words


@dataclass
class Node:
    """A variable of the file that edges can be drawn to and from."""

    name: str
    task_id: str | None = None
    """None for a group."""
    output: str | None = None
    """The expression for its result."""
    gives: str | None = None
    """What can be mapped over: "list", "dict", "kwargs" or "instances"."""
    holds_setup: bool = False
    """It is or has a setup, whose children must keep the default trigger rule."""
    has_rule: bool = False
    call: str = ""
    """The expression that makes the task."""
    expansion: str = ""
    """The call that maps it or its group."""
    blocks: tuple[str, ...] = ()
    """The `with` lines of the setups and teardowns around it."""
    groups: tuple[str, ...] = ()
    """The names of the groups around it."""
    returned: str | None = None
    """Of a mapped group, the id of the task whose result it returns."""


@dataclass
class Scope:
    """A block of the file."""

    nodes: list[Node] = field(default_factory=list)
    prefix: str = ""
    depth: int = 0
    expansion: str = ""
    """That of the mapped group that it is in."""
    blocks: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @property
    def is_mapped(self):
        return bool(self.expansion)

    def inner(self, **changes):
        return replace(self, nodes=list(self.nodes), depth=self.depth + 1, **changes)


def dag_id(airflow, seed):
    return f"random_{airflow}_{seed}"


def generate(airflow, seed):
    return Writer(airflow, seed).source


def conf_of(source):
    """The conf that the file's DAG is to be triggered with."""
    return literal_eval(re.search("^CONF = (.*)", source, re.MULTILINE)[1])


class Writer:
    def __init__(self, airflow, seed):
        self.airflow = airflow
        self.dag_id = dag_id(airflow, seed)
        self.random = Random(self.dag_id)
        self.lines = []
        self.tasks = []
        self.groups = 0
        self.mapped_groups = []
        self.priorities = self.random.sample(range(1, 100), 60)
        self.size = self.random.randint(4, 8)
        # Each DAG dwells on a few features, so that they meet each other often.
        self.features = {name for name, share in words.FEATURES.items() if self.chance(share)}
        self.source = self.write()

    def chance(self, share):
        return self.random.random() < share

    def uses(self, feature, share):
        return feature in self.features and self.chance(share)

    def pick(self, choices):
        return self.random.choice(list(choices))

    def some(self, choices, most):
        choices = list(choices)
        return self.random.sample(choices, min(len(choices), self.random.randint(1, most)))

    def emit(self, scope, line):
        self.lines.append("    " * (scope.depth + 1) + line)

    def write(self):
        conf = self.pick(words.CONFS) if "params" in self.features else {}
        opening = f"with DAG({self.dag_id!r}, {spell(self.dag_arguments())}) as dag:"
        scope = Scope()
        while len(self.tasks) < self.size:
            self.statement(scope)
        return "\n".join([words.IMPORTS[self.airflow], f"CONF = {conf!r}", opening, *self.lines, ""])

    def dag_arguments(self):
        defaults = {"weight_rule": "absolute", "retry_delay": 60}
        if self.uses("failures", 0.1):
            defaults["retries"] = 1
        if self.uses("params", 0.3):
            defaults["params"] = {"q": "default_args"}
        arguments = {
            "start_date": "datetime(2024, 1, 1)",
            "schedule": "None",
            "max_active_tasks": "1",
            "default_args": repr(defaults),
        }
        if "params" in self.features:
            arguments["params"] = self.pick(words.DAG_PARAMS)
        if self.uses("templates", 0.3):
            arguments["render_template_as_native_obj"] = "True"
        if "callbacks" in self.features:
            arguments["on_success_callback"] = "tells_run('success')"
            arguments["on_failure_callback"] = "tells_run('failure')"
        if "rules" not in self.features and self.uses("failures", 0.25):
            arguments["fail_stop" if self.airflow == 2 else "fail_fast"] = "True"
        return arguments

    def statement(self, scope):
        may_nest = scope.depth < 2
        if may_nest and self.uses("setups", 0.4):
            self.fixture(scope)
        elif may_nest and self.uses("groups", 0.3):
            self.group(scope)
        elif may_nest and not scope.is_mapped and self.uses("mapped groups", 0.35):
            self.mapped_group(scope)
        else:
            self.linked_task(scope)

    def block(self, scope, most):
        """Write a few statements, and return the nodes that they add."""
        before = len(scope.nodes)
        for _ in range(self.random.randint(1, most)):
            self.statement(scope)
            if len(self.tasks) > self.size + 2:
                break
        return scope.nodes[before:]

    def parents(self, scope, share):
        recent = scope.nodes[-5:]
        return self.some(recent, self.pick([2, 3])) if recent and self.chance(share) else []

    def link(self, scope, parents, child):
        parents = [parent for parent in parents if not (parent.holds_setup and child.has_rule)]
        if len(parents) > 1 and self.chance(0.5):
            names = ", ".join(parent.name for parent in parents)
            self.emit(scope, self.pick(words.FAN_INS).format(up=names, down=child.name))
            return
        for parent in parents:
            self.emit(scope, self.pick(words.EDGES).format(up=parent.name, down=child.name))

    def linked_task(self, scope):
        node = self.task(scope)
        self.link(scope, self.parents(scope, 0.6 if scope.depth else 0.6 + 0.07 * len(scope.nodes)), node)
        scope.nodes.append(node)

    def group(self, scope):
        self.groups += 1
        node = Node(f"g{self.groups}")
        options = self.pick(words.GROUP_OPTIONS)
        prefix = scope.prefix + f"{node.name}." if "prefix_group_id" not in options else ""
        inner = scope.inner(prefix=prefix, groups=(*scope.groups, node.name))
        parents = self.parents(scope, 0.8)
        self.emit(scope, f"with TaskGroup({node.name!r}{options}) as {node.name}:")
        if parents and self.chance(0.1):
            self.link(inner, [parents.pop()], node)
        members = self.block(inner, 3) if self.chance(0.93) else []
        if not members:
            self.emit(inner, "pass")
        node.holds_setup = any(member.holds_setup for member in members)
        node.has_rule = any(member.has_rule for member in members)
        self.link(scope, parents, node)
        scope.nodes += [*self.some(members, 1), node]

    def mapped_group(self, scope):
        expansion = self.expansion(scope)
        self.groups += 1
        node = Node(f"g{self.groups}")
        inner = scope.inner(
            prefix=f"{scope.prefix}{node.name}.", expansion=expansion, groups=(*scope.groups, node.name)
        )
        self.emit(scope, f"@task_group(group_id={node.name!r})")
        self.emit(scope, f"def make_{node.name}(a, b=None):")
        members = self.block(inner, 3)
        last = members[-1]
        if last.output and self.chance(0.6):
            self.emit(inner, f"return {last.output}")
            node.output = node.name
            node.gives = "instances"
            node.returned = last.task_id or last.returned
        self.mapped_groups.append(node)
        self.emit(scope, f"{node.name} = make_{node.name}{expansion}")
        node.holds_setup = any(member.holds_setup for member in members)
        node.has_rule = any(member.has_rule for member in members)
        self.link(scope, self.parents(scope, 0.4), node)
        scope.nodes.append(node)

    def fixture(self, scope):
        """Write setups, some work and a teardown, joined in one of the ways that Airflow offers."""
        setups = [self.task(scope, role="setup") for _ in range(1 + self.chance(0.2))]
        self.link(scope, self.parents(scope, 0.4), setups[0])
        names = ", ".join(setup.name for setup in setups)
        if self.chance(0.35):
            teardown = self.task(scope, role="teardown")
            opening = self.pick(words.BLOCKS).format(setups=names, teardown=teardown.name)
            self.emit(scope, opening)
            work = self.block(scope.inner(blocks=(*scope.blocks, opening)), 3)
        else:
            work = self.block(replace(scope, nodes=list(scope.nodes), depth=scope.depth), 1)
            work += self.work_after(scope, work)
            for node in [work[0], *self.some(work, 2)]:
                self.link(scope, setups, node)
            teardown = self.task(scope, role="teardown")
            self.link(
                scope, list({node.name: node for node in [work[-1], self.pick(work)]}.values()), teardown
            )
            self.emit(scope, self.pick(words.PAIRINGS).format(setups=names, teardown=teardown.name))
        scope.nodes += [*self.some([*setups, *work], 2), teardown]

    def work_after(self, scope, first):
        inner = replace(scope, nodes=list(first))
        for _ in range(self.random.randint(0, 2)):
            self.linked_task(inner)
        return inner.nodes[len(first) :]

    def expansion(self, scope):
        """The call that maps a task or a group over its arguments `a` and `b`."""
        if self.chance(0.2):
            return f".expand_kwargs({self.argument_sets(scope)})"
        if self.chance(0.2):
            return f".expand(a={self.collection(scope)}, b={self.pick(['[7, 8]', '[7]'])})"
        return f".expand(a={self.collection(scope)})"

    def shared_argument(self, scope, expansion):
        """An argument for `partial`, unless the expansion may give it too."""
        if "b=" in expansion or "expand_kwargs" in expansion or self.chance(0.7):
            return ""
        outputs = [node.output for node in scope.nodes if node.output and not node.holds_setup]
        return "b=" + self.pick([*outputs, repr("{{ ds }} {{ ti.map_index }}")])

    def producer(self, scope, kinds):
        known = [node for node in scope.nodes if node.gives in kinds]
        if known and self.chance(0.7):
            return self.pick(known)
        node = self.task(scope, gives=kinds[0])
        self.link(scope, self.parents(scope, 0.3), node)
        scope.nodes.append(node)
        return node

    def argument_sets(self, scope):
        if self.chance(0.35):
            return self.pick(words.ARGUMENT_SETS)
        if self.chance(0.5):
            return self.producer(scope, ["kwargs"]).output
        return self.producer(scope, ["list", "instances"]).output + ".map(as_arguments)"

    def collection(self, scope):
        if self.chance(0.3):
            return self.pick(words.LITERALS)
        if self.chance(0.1):
            return self.producer(scope, ["dict"]).output
        first = self.producer(scope, ["list", "instances"]).output
        if self.chance(0.2):
            return first + self.pick(words.JOINS).format(self.producer(scope, ["list", "instances"]).output)
        return first + self.pick(words.TRANSFORMS)

    def task(self, scope, role=None, gives=None):
        is_mapped = not (gives or scope.is_mapped) and self.uses("mapping", 0.1 if role else 0.4)
        expansion = self.expansion(scope) if is_mapped else None
        name = f"t{len(self.tasks)}"
        node = Node(name, scope.prefix + name, holds_setup=role == "setup")
        kind = self.kind(is_plain=bool(role or gives), is_mapped=is_mapped)
        options = {"task_id": repr(name), "priority_weight": str(self.priorities.pop())}
        if not role and self.uses("rules", 0.1 if scope.blocks else 0.55):
            options["trigger_rule"] = repr(self.rule(is_mapped or scope.is_mapped))
            node.has_rule = True
        options |= self.options(kind, is_mapped)
        plan = self.plan(kind, gives, is_mapped or scope.is_mapped, "retries" in options)
        if gives == "dict" and kind == "taskflow" and self.chance(0.3):
            options["multiple_outputs"] = "True"
        node.call = self.call(scope, node, kind, options, plan, expansion)
        node.expansion = expansion or scope.expansion
        node.blocks = scope.blocks
        node.groups = scope.groups
        self.emit(scope, f"{name} = {node.call}")
        if role == "setup":
            self.emit(scope, f"{name}.as_setup()")
        if kind in words.WORKERS:
            node.output = name if kind == "taskflow" else f"{name}.output"
            node.gives = "instances" if is_mapped else gives
        self.tasks.append(node)
        return node

    def rule(self, has_index):
        """Airflow refuses most mapped tasks whose rule is `always`."""
        return self.pick(rule for rule in words.RULES[self.airflow] if not (has_index and rule == "always"))

    def kind(self, is_plain, is_mapped):
        if not is_plain and self.uses("branches", 0.3):
            return self.pick(words.MAPPED_DECIDERS if is_mapped else words.DECIDERS)
        if not (is_plain or is_mapped) and self.chance(0.15):
            return self.pick(["empty", "empty", "empty", "bash", "sensor", "conditional"])
        return self.pick(["taskflow", "taskflow", "operator"] if is_mapped else words.WORKERS)

    def call(self, scope, node, kind, options, plan, expansion):
        inputs = self.shared_argument(scope, expansion) if expansion else spell(self.inputs(scope, node))
        parts = {
            "options": spell(options),
            "work": f"does({spell(plan)})",
            "inputs": inputs,
            "command": repr(self.pick(words.COMMANDS)),
            "expansion": expansion,
            "condition": self.pick(words.RUN_CONDITIONS),
        }
        return (words.MAPPED_CALLS if expansion else words.CALLS)[kind].format(**parts)

    def inputs(self, scope, node):
        inputs = {}
        usable = [
            other for other in scope.nodes if other.output and not (other.holds_setup and node.has_rule)
        ]
        if scope.is_mapped and self.chance(0.6):
            inputs["a"] = "a"
        elif self.uses("templates", 0.6):
            other = self.pick(self.tasks).task_id if self.tasks else "nobody"
            inputs["a"] = repr(self.pick(words.TEMPLATES).replace("OTHER", other))
        if usable and self.uses("xcoms", 0.6):
            inputs["b"] = self.pick(words.INPUTS).format(self.pick(usable).output)
        elif usable and usable[-1].gives == "instances" and self.chance(0.6):
            inputs["b"] = usable[-1].output
        return inputs

    def options(self, kind, is_mapped):
        options = {}
        if self.uses("failures", 0.2):
            options["retries"] = self.pick("112")
        if self.uses("params", 0.3):
            options["params"] = self.pick(words.TASK_PARAMS)
        if self.uses("xcoms", 0.05):
            options["do_xcom_push"] = "False"
        if is_mapped and self.uses("templates", 0.4):
            options["map_index_template"] = repr("item {{ ti.map_index }}")
        if "circuit" in kind and self.chance(0.4):
            options["ignore_downstream_trigger_rules"] = "False"
        if kind == "operator" and not is_mapped and self.uses("callbacks", 0.3):
            options[self.pick(["pre_execute", "post_execute"])] = (
                f"hook({self.pick([None, 'skip', 'fail'])!r})"
            )
        if self.uses("callbacks", 0.4):
            sees = self.some(words.CALLBACK_FACTS, 2)
            raises = ", raises=True" if self.chance(0.1) else ""
            for event in words.EVENTS if self.chance(0.6) else self.some(words.EVENTS, 2):
                options[f"on_{event}_callback"] = f"tells({event!r}, {sees}{raises})"
        return options

    def plan(self, kind, gives, has_index, retries):
        plan = {"returns": self.result(kind, gives, has_index)}
        if self.uses("failures", 0.7 if retries else 0.22):
            plan["ends"] = repr(self.pick(["fail", "fail", "fail", "fatal"]))
        elif self.uses("skips", 0.2):
            plan["ends"] = repr("skip")
        if "ends" in plan and retries and self.chance(0.6):
            plan["on_try"] = "1"
        if "ends" in plan and has_index and self.chance(0.7):
            plan["on_index"] = self.pick("01")
        if self.uses("xcoms", 0.4):
            plan["pushes"] = repr("k")
        if self.tasks and self.uses("xcoms", 0.5):
            plan["pulls"] = repr([self.pull() for _ in range(2)])
        sees = self.some(words.TASK_FACTS, 2) if self.chance(0.3) else []
        if self.uses("params", 0.6):
            sees.append("params")
        if sees:
            plan["sees"] = repr(sees)
        return plan

    def result(self, kind, gives, has_index):
        if gives:
            return self.pick(words.COLLECTIONS[gives])
        if "branch" in kind:
            return self.pick(
                [*words.CHOICES, *(repr(f"g{self.groups + 1}") for _ in self.features & {"groups"})]
            )
        if kind == "sensor":
            return self.pick(["True", "PokeReturnValue(True, 'found')"])
        if "circuit" in kind:
            return self.pick([*words.CONDITIONS, *["index_is_odd"] * 4 * has_index])
        return self.pick([*words.RESULTS, *["none_at_first_index"] * has_index])

    def pull(self):
        task_ids = [node.task_id for node in self.tasks]
        pull = dict(self.pick(words.PULLS))
        if self.chance(0.3):
            pull["task_ids"] = self.some([*task_ids, "nobody"], 3)
        elif self.chance(0.9):
            pull["task_ids"] = self.pick(task_ids)
        return pull


def spell(arguments):
    return ", ".join(f"{name}={value}" for name, value in arguments.items())
