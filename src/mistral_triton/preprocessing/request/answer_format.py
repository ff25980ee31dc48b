"""The JSON that a request asks for, by OpenAI's parameter or vLLM's."""

from dataclasses import dataclass
from typing import Any

from mistral_triton.errors import RequestError
from mistral_triton.preprocessing.request.bodies import GenerationBody
from mistral_triton.preprocessing.request.schemas import Schema
from mistral_triton.preprocessing.request.tools import read_schema
from mistral_triton.wire.json_body import decode_body, enforce_depth


@dataclass(frozen=True)
class AnswerFormat:
    schema: Schema | None  # None is any object
    strict: bool
    param: str


def read_answer_format(body: GenerationBody) -> AnswerFormat | None:
    structured = body.structured_outputs or {}
    for kind in ("regex", "choice", "grammar", "structural_tag"):
        if structured.get(kind) is not None:
            param = f"structured_outputs.{kind}"
            raise RequestError(f"`{param}` is not supported; use a JSON schema.", param)
    given = {"structured_outputs.json": structured.get("json"), "guided_json": body.guided_json}
    for param, schema in given.items():
        if schema is not None:
            return AnswerFormat(read_schema(_as_object(schema, param), param), True, param)
    wanted = body.response_format
    if wanted and wanted.type == "json_schema":
        param = "response_format.json_schema"
        if wanted.json_schema is None:
            raise RequestError(f"`{param}` is required.", param)
        schema, param = wanted.json_schema.schema, f"{param}.schema"
        if schema is not None:
            return AnswerFormat(read_schema(schema, param), bool(wanted.json_schema.strict), param)
    if structured.get("json_object") or (wanted and wanted.type not in (None, "text")):
        return AnswerFormat(None, True, "response_format")
    return None


def _as_object(schema: Any, param: str) -> Schema:
    if isinstance(schema, str):
        enforce_depth(schema.encode())
        return decode_body(schema.encode(), Schema, param)
    if not isinstance(schema, dict):
        raise RequestError(f"`{param}` must be a JSON schema.", param)
    return schema
