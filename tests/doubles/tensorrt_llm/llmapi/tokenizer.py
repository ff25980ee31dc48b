from transformers import AutoTokenizer


class TransformersTokenizer:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer

    @classmethod
    def from_pretrained(cls, folder):
        return cls(AutoTokenizer.from_pretrained(folder))
