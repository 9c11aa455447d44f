"""Notes the functions whose annotations a library reads, and would fail on or misread if they had shapes."""

from types import FrameType

from ...findings.finding import Place
from ...findings.frames import outward
from ...findings.source import written_function
from ..rows import FunctionId
from .frames import id_of, is_users_file


class Readers:
    def __init__(self) -> None:
        self.reasons: dict[FunctionId, str] = {}
        self.scripted_at: set[Place] = set()  # the lines that led to TorchScript

    def note_scripted(self, frame: FrameType) -> None:
        """The frame is that of TorchScript's reading of one function."""
        given = frame.f_locals["fn"]
        code = getattr(written_function(getattr(given, "__func__", given)), "__code__", None)
        if code and is_users_file(code.co_filename):
            self.reasons[id_of(code)] = "TorchScript compiles it, and refuses shape hints"
        users = (outer for outer in outward(frame) if is_users_file(outer.f_code.co_filename))
        self.scripted_at.update(Place(id_of(outer.f_code).path, outer.f_lineno) for outer in users)

    def note_dispatched(self, frame: FrameType) -> None:
        """The frame is that of a `singledispatch`'s `register`, which may be given a function in place of a class."""
        code = getattr(frame.f_locals["cls"], "__code__", None)
        if code and is_users_file(code.co_filename):
            self.reasons[id_of(code)] = "`singledispatch` goes by its annotations"

    def note_proxies(self, frame: FrameType) -> None:
        """The frame is that of a call with the stand-ins of torch.fx."""
        if frame.f_back and frame.f_back.f_code.co_name == "trace":  # a graph takes over its root's annotations
            self.reasons[id_of(frame.f_code)] = "torch.fx traces it, and can't save a graph that has shape hints"
