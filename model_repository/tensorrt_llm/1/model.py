from mistral_triton.engine.model import EngineModel


class TritonPythonModel(EngineModel):
    pass
