from mistral_triton.preprocessing.model import PreprocessingModel


class TritonPythonModel(PreprocessingModel):
    pass
