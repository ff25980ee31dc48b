"""The parts of a grammar that do not depend on the request."""

import json

# Tool names and keys enter a grammar only through `literal`, and schemas only as JSON.
_CHARACTER = (
    r'[^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u([0-9a-ce-fA-CE-F][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
)
# llguidance 0.7.29 cannot bound the whitespace of its own JSON, hence these rules.
COMMON_RULES = rf"""
SAFE_WS: /[ \t\r\n]{{1,32}}/
ANY: /(?s:.*)/
VISIBLE: /[^ \t\r\n]/
STRING_END: /({_CHARACTER})*"/
STRING: "\"" STRING_END
NUMBER: /-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?/
value: object | array | STRING | NUMBER | "true" | "false" | "null"
object: "{{" SAFE_WS? (member more_members | "}}")
member: STRING SAFE_WS? ":" SAFE_WS? value
more_members: (SAFE_WS? "," SAFE_WS? member)* SAFE_WS? "}}"
array: "[" SAFE_WS? (value (SAFE_WS? "," SAFE_WS? value)* SAFE_WS?)? "]"
"""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def token(token_id: int) -> str:
    return f"<[{token_id}]>"
