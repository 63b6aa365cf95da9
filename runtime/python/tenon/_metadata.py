"""What a model's file says about the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelMetadata:
    """The names are ONNX Runtime's. A text that the file lacks is empty."""

    producer_name: str
    producer_version: str
    domain: str
    version: int | None
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
