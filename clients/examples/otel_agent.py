"""A Pydantic AI agent that knows nothing of tined, recorded through OpenTelemetry.

    tined --otlp 127.0.0.1:4318 --otlp-repo traces &
    OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 python otel_agent.py
    tine ls --repo traces

It needs pydantic-ai-slim, opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http. The
framework's test model stands in for a real one, so it runs offline and without a key.
"""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

agent = Agent(
    TestModel(custom_output_text="Take an umbrella."),
    name="forecaster",
    instructions="Answer in one sentence.",
)


@agent.tool_plain
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Rain in {city}."


def main() -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "forecaster"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    Agent.instrument_all()
    print(agent.run_sync("What should I wear in Bergen?").output)
    provider.shutdown()


if __name__ == "__main__":
    main()
