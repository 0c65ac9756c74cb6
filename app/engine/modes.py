"""The base of our function modes."""

from torch._C._dynamo import eval_frame
from torch.overrides import TorchFunctionMode


class FunctionMode(TorchFunctionMode):
    """After a graph break torch.compile would compile the hook itself, and then take x.device for x.shape."""

    def __init_subclass__(cls) -> None:
        never = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
        eval_frame.set_code_exec_strategy(cls.__torch_function__.__code__, never)
