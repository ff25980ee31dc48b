"""What `serve --demo` prints once it is ready."""

_REQUEST = """{
  "messages": [{"role": "user", "content": "What is the weather in Paris?"}],
  "tools": [{"type": "function", "function": {
    "name": "get_weather", "description": "Get the current weather in a city",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}}]}"""


def invitation(url: str) -> str:
    return (
        "\nThis 135M stand-in shows the pipeline. It says nothing of Mistral's quality. Try:\n\n"
        f"curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d '{_REQUEST}'\n"
    )
