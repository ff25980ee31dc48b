"""The `preprocessing` model."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mistral_triton.preprocessing.operations import Operations
from mistral_triton.settings import Settings, read_settings
from mistral_triton.wire import tensors

_LARGE_BYTES = 64 << 10


class PreprocessingModel:
    def initialize(self, args: dict[str, str]) -> None:
        with tensors.loading():
            self._operations = Operations(read_settings(Settings))
        # Two queues, so that no small request waits behind large ones.
        self._small, self._large = ThreadPoolExecutor(8), ThreadPoolExecutor(2)
        sys.setswitchinterval(0.001)
        gc.freeze()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy()[0].copy() for tensor in request.inputs()}
            size = sum(len(inputs[name][0]) for name in ("request", "text_input") if name in inputs)
            queue = self._large if size > _LARGE_BYTES else self._small
            queue.submit(self._respond, inputs, request.get_response_sender())

    def finalize(self) -> None:
        self._small.shutdown()
        self._large.shutdown()
        self._operations.preprocessor.close()

    def _respond(self, inputs: dict[str, Any], sender: Any) -> None:
        try:
            result = self._operations.perform(inputs.get)
            if isinstance(result, bytes):
                output = tensors.text_tensor("answer", result)
            else:
                output = tensors.message_tensor("order", result)
        except Exception as error:
            tensors.send_error(sender, error)
        else:
            tensors.send(sender, [output], final=True)
