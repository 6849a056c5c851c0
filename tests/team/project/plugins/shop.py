"""The team's own hook, operators, sensor and trigger."""

from airflow.triggers.base import BaseTrigger, TriggerEvent
from api import BaseHook, BaseOperator, BaseSensorOperator


class TillHook(BaseHook):
    def __init__(self, conn_id="till"):
        super().__init__()
        self.conn_id = conn_id

    def address(self):
        connection = self.get_connection(self.conn_id)
        return f"{connection.host}:{connection.port}"


class GreetOperator(BaseOperator):
    template_fields = ("name",)

    def __init__(self, *, name, **kwargs):
        super().__init__(**kwargs)
        self.name = name

    def execute(self, context):
        self.log.info("Greeting %s", self.name)
        return f"hello {self.name}"


class QueryOperator(BaseOperator):
    template_fields = ("sql",)
    template_ext = (".sql",)

    def __init__(self, *, sql, **kwargs):
        super().__init__(**kwargs)
        self.sql = sql

    def execute(self, context):
        context["ti"].xcom_push(key="till", value=TillHook().address())
        return self.sql.strip()


class CountingSensor(BaseSensorOperator):
    def __init__(self, *, needed, **kwargs):
        super().__init__(**kwargs)
        self.needed = needed
        self.pokes = 0

    def poke(self, context):
        self.pokes += 1
        return self.pokes >= self.needed


class EchoTrigger(BaseTrigger):
    def __init__(self, word):
        super().__init__()
        self.word = word

    def serialize(self):
        return "shop.EchoTrigger", {"word": self.word}

    async def run(self):
        yield TriggerEvent({"word": self.word})


class EchoOperator(BaseOperator):
    def execute(self, context):
        self.defer(trigger=EchoTrigger("tide"), method_name="resume")

    def resume(self, context, event=None):
        return event["word"].upper()
