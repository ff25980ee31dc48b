from mistral_triton.postprocessing.model import PostprocessingModel


class TritonPythonModel(PostprocessingModel):
    pass
