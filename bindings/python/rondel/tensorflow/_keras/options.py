"""DistributedOptimizer's arguments, and how an optimizer's configuration carries them.

Keras copies and saves an optimizer through its configuration, which must hold nothing that Keras
alone would refuse. So they are a suffix of the name there: `.distributed1`, and if any is not the
default, a dot and the hexadecimal JSON of those. The 1 is the version of this format.
"""

import json
import re
from dataclasses import dataclass, field, fields

from rondel import _set_registry
from rondel._basics import global_process_set
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.reducer import ReducerOptions

SUFFIX = re.compile(r"\.distributed(\d+)(?:\.([0-9a-f]+))?$")
_COMPRESSIONS = {name: getattr(Compression, name) for name in ("none", "fp16", "bf16", "int8")}


@dataclass(frozen=True)
class Options(ReducerOptions):
    name: str | None = None
    backward_passes_per_step: int = 1
    average_aggregated_gradients: bool = False
    check_replicas: bool = True
    as_horovod: bool = False  # See the class Distribution.
    missing: list[str] = field(default_factory=list)  # what a configuration could not carry

    def suffix(self, has_local_variables: bool) -> str:
        default = Options()
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values = {key: value for key, value in values.items() if value != getattr(default, key)}
        missing = [*self.missing, *["local variables"] * has_local_variables]
        if values.pop("compression", None) is not None:
            setting = getattr(self.compression, "setting", None)
            if type(self.compression) is type(Compression.none) and setting is not None:
                values["compression"] = setting.name
            else:
                missing.append("compression")
        if isinstance(values.get("groups"), list):
            del values["groups"]
            missing.append("groups")
        if values.pop("process_set", global_process_set).process_set_id != 0:
            values["process_set"] = self.process_set.ranks
        if missing:
            values["missing"] = sorted(set(missing))
        text = json.dumps(values, separators=(",", ":"), default=lambda number: number.item())
        return ".distributed1" + (f".{text.encode().hex()}" if values else "")

    @classmethod
    def from_suffix(cls, suffix: re.Match[str]) -> "Options":
        if suffix[1] != "1":
            return cls(missing=["arguments, which a later version of Rondel wrote"])
        values = json.loads(bytes.fromhex(suffix[2] or "") or "{}")
        if "compression" in values:
            values["compression"] = _COMPRESSIONS[values["compression"]]
        if ranks := values.pop("process_set", None):
            if known := _set_registry.find(ranks):
                values["process_set"] = known
            else:
                values.setdefault("missing", []).append("process set")
        return cls(**values)
