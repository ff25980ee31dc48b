"""Prompts without the chat template: completions, and fill-in-the-middle."""

from typing import Any

from mistral_common.protocol.fim.request import FIMRequest

from mistral_triton import limits
from mistral_triton.errors import RequestError
from mistral_triton.preprocessing.prompt.context import Context
from mistral_triton.preprocessing.prompt.template import packed
from mistral_triton.preprocessing.request.bodies import CompletionBody
from mistral_triton.preprocessing.request.sampling import check_token_ids


class TextPrompts:
    def __init__(self, tokenizer: Any, context: Context) -> None:
        self._tokenizer = tokenizer
        self._inner = tokenizer.instruct_tokenizer.tokenizer
        self._context = context

    def prompts(self, body: CompletionBody) -> list[bytes]:
        given: Any = body.prompt
        if isinstance(given, str) or all(isinstance(item, int) for item in given):
            given = [given]
        limits.enforce(len(given), limits.CHOICES, "choices (prompts)", "prompt")
        return [self._context.fit([packed(self._ids(p, body.suffix))], "prompt") for p in given]

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self._inner.encode(text, bos=True, eos=False)
        return ids

    def _ids(self, prompt: str | int | list[int], suffix: str | None) -> list[int]:
        if isinstance(prompt, str):
            self._context.screen(prompt + (suffix or ""), "prompt")
            if suffix is None:
                return self.ids(prompt)
            return list(self._tokenizer.encode_fim(FIMRequest(prompt=prompt, suffix=suffix)).tokens)
        if suffix is not None:
            raise RequestError("`suffix` needs a prompt of text, not of token ids.", "suffix")
        if isinstance(prompt, int) or not prompt:
            raise RequestError("`prompt` must be text, token ids, or a list of either.", "prompt")
        check_token_ids(prompt, self._inner.n_words, "prompt")
        return prompt
