"""Remake `control_rows.safetensors`: `python -m mistral_triton.demo.tune`.

Only the control tokens' input and output rows are trained. The rest of the network is unchanged.
"""

import random
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from mistral_triton.demo.build import CONTROLS, build
from mistral_triton.demo.cache import CONTROL_ROWS
from mistral_triton.demo.examples import conversations

_EXAMPLES = 1600
_EXAMPLES_PER_STEP = 4


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "untuned")
        build(folder, {})
        model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        tokenizer = MistralTokenizer.from_file(folder / "tekken.json", ValidationMode.finetuning)
    model.requires_grad_(False)
    inputs, outputs = model.model.embed_tokens.weight, model.lm_head.weight
    count = len(CONTROLS)
    input_rows = inputs[:count].float().requires_grad_()
    output_rows = outputs[:count].float().requires_grad_()
    optimizer = torch.optim.Adam([input_rows, output_rows], lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(
        optimizer, 1.0, 0.05, _EXAMPLES // _EXAMPLES_PER_STEP
    )
    for seen, (messages, tools) in enumerate(islice(conversations(random.Random(0)), _EXAMPLES), 1):
        request = ChatCompletionRequest.from_openai(messages, tools or None)
        ids = torch.tensor(tokenizer.encode_chat_completion(request).tokens)
        is_control = (ids < count)[:, None]
        embedded = torch.where(is_control, input_rows[ids % count].bfloat16(), inputs[ids])
        written = _written_by_assistant(ids.tolist())
        hidden = model.model(inputs_embeds=embedded[None]).last_hidden_state[0, written - 1]
        logits = torch.cat([hidden.float() @ output_rows.T, hidden @ outputs[count:].T], dim=1)
        loss = torch.nn.functional.cross_entropy(logits, ids[written])
        torch.autograd.backward(loss)
        if seen % _EXAMPLES_PER_STEP == 0:
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            print(f"{seen}/{_EXAMPLES} loss {loss.item():.2f}", flush=True)
    rows = {"model.embed_tokens.weight": input_rows, "lm_head.weight": output_rows}
    save_file({name: row.detach().bfloat16() for name, row in rows.items()}, CONTROL_ROWS)


def _written_by_assistant(ids: list[int]) -> torch.Tensor:
    openers = {CONTROLS.index("[/INST]"), CONTROLS.index("[/TOOL_RESULTS]")}
    positions, writing = [], False
    for position, token in enumerate(ids):
        if writing:
            positions.append(position)
        writing = token in openers or (writing and token != CONTROLS.index("</s>"))
    return torch.tensor(positions)


if __name__ == "__main__":
    main()
