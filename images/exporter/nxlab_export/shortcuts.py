"""Cuts the bookkeeping of ExecuTorch's lowering. Every pass still runs, and writes the same bytes.

Arm's passes retrace the graph some fifty times, and change few of its nodes. These changes replace private parts of
ExecuTorch and PyTorch, so they apply only to the versions on which tests/export/test_shortcuts.py proved them.
"""

import contextlib
import functools
import importlib.metadata
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Proxy, traceback
from torch.fx.node import map_arg

_PROVED_ON = {"executorch": "1.5.1", "torch": "2.13.0", "torchao": "0.18.0"}
_PLAIN = {int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
_CPU = torch.device("cpu")

_results: dict[object, Any] = {}  # what an operator's result looks like, by what its arguments look like


class _UnusualError(Exception):
    """This call takes the long way."""


@functools.cache
def install() -> None:
    if all(importlib.metadata.version(name).partition("+")[0] == one for name, one in _PROVED_ON.items()):
        print("Lowering with nxlab's shortcuts")
        # A node's whole history is deep-copied at every visit, yet never edited.
        traceback.NodeSource.__deepcopy__ = lambda source, memo: source
        _remember_shapes()
        _copy_untouched_nodes()
        _compile_on_demand()
        _list_operators_once()
        _search_histograms_in_numpy()


def _look(value: Any, tensors: list[Any]) -> Any:
    """Gives all of a value that a result's shape can depend on, and adds its tensors to the list."""
    kind = type(value)
    if kind is FakeTensor:
        if value.constant is not None or value._has_symbolic_sizes_strides or value.fake_device != _CPU:
            raise _UnusualError
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.storage_offset(), value.requires_grad
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return value.hex()  # which tells 0.0 from -0.0
    if isinstance(value, list | tuple):
        return tuple([_look(item, tensors) for item in value])
    raise _UnusualError


@functools.cache
def _is_pure(operator: Any) -> bool:
    schema = getattr(operator, "_schema", None)
    if schema is None or len(schema.returns) != 1:
        return False
    return not any(one.alias_info for one in (*schema.arguments, *schema.returns))


def _remembered(operator: Any, args: Any, kwargs: Any, compute: Callable[[], Any]) -> Any:
    """Computes a pure operator's fake result once for each kind of arguments."""
    tensors: list[Any] = []
    try:
        if not _is_pure(operator):
            raise _UnusualError
        with torch._C.DisableTorchFunction():
            key = operator, _look((args, tuple(kwargs.items())), tensors), torch.is_grad_enabled()
    except _UnusualError:
        tensors = []
    if not tensors:
        return compute()
    if known := _results.get(key):
        shape, strides, dtype, _, requires_grad = known
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            empty = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            return FakeTensor(tensors[0].fake_mode, empty, _CPU, requires_grad=requires_grad)
    result = compute()
    with contextlib.suppress(_UnusualError), torch._C.DisableTorchFunction():
        is_own = type(result) is FakeTensor and not any(torch._C._is_alias_of(result, one) for one in tensors)
        if is_own and not (look := _look(result, []))[3]:
            _results[key] = look
    return result


def _remember_shapes() -> None:
    """PyTorch's own cache of fake results refuses the quantising operators and TOSA's."""
    from executorch.backends.arm.tosa.specification import TosaLoweringContext as Context
    from executorch.exir.pass_base import _ExportPassBase

    retracing = _ExportPassBase.ExportInterpreter
    run, dispatch, enter, leave = retracing.run, FakeTensorMode.dispatch, Context.__enter__, Context.__exit__

    def call(operator: Any, args: Any, kwargs: Any) -> Any:
        return _remembered(operator, args, kwargs, lambda: operator(*args, **kwargs))

    def run_remembering(interpreter: Any, *args: Any, **kwargs: Any) -> Any:
        interpreter.callback.interpreter.call_function = call
        return run(interpreter, *args, **kwargs)

    def dispatch_remembering(mode: Any, operator: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        compute = functools.partial(dispatch, mode, operator, kinds, args, kwargs or {})
        is_quantising = operator.namespace == "quantized_decomposed"
        return _remembered(operator, args, kwargs or {}, compute) if is_quantising else compute()

    def forgetting(method: Callable[..., Any]) -> Callable[..., Any]:
        """TOSA's operators check their arguments against the specification that is in force."""

        def call_afresh(*args: Any) -> Any:
            _results.clear()
            return method(*args)

        return call_afresh

    retracing.run, FakeTensorMode.dispatch = run_remembering, dispatch_remembering
    Context.__enter__, Context.__exit__ = forgetting(enter), forgetting(leave)


def _copy_untouched_nodes() -> None:
    """A retrace then copies a node that its pass left alone, instead of tracing it through proxies."""
    from executorch.exir.pass_base import ProxyValue, _ExportPassBase

    trace, create = _ExportPassBase._fx, _ExportPassBase.ExportTracer.create_node

    def split(values: Iterable[Any]) -> tuple[list[Any], list[Any]]:
        """Gives the fake values, and the nodes."""
        pairs = []
        for value in values:
            kind = type(value)
            if kind is ProxyValue and type(value.proxy_or_node) is Proxy:
                pairs.append((value.data, value.proxy_or_node.node))
            elif kind in _PLAIN or kind is float:
                pairs.append((value, value))
            elif kind is tuple or isinstance(value, list):
                data, nodes = split(value)
                pairs.append((kind(data), kind(nodes)))
            else:
                raise _UnusualError
        return [data for data, _ in pairs], [node for _, node in pairs]

    def run_node(interpreter: Any, node: Any) -> Any:
        interpreter.node = interpreter.callback.tracer.visiting = node
        fetch = interpreter.env.__getitem__
        kwargs = map_arg(node.kwargs, fetch) if node.kwargs else {}
        return getattr(interpreter, node.op)(node.target, map_arg(node.args, fetch), kwargs)

    def create_node(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        """Only a new node needs the history of the one that is being visited."""
        if (node := getattr(tracer, "visiting", None)) is None:
            return create(tracer, *args, **kwargs)
        with traceback.set_current_meta(node, "Interpreter_ExportInterpreter"):
            return create(tracer, *args, **kwargs)

    def placeholder(self: Any, name: str, value: Any, meta: Any) -> Any:
        node = self.tracer.graph.create_node("placeholder", name, (), {})
        node.meta = meta.data
        node.meta["val"] = value
        return ProxyValue(value, Proxy(node, self.tracer))

    def copy_or_trace(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        graph, old = self.tracer.graph, getattr(self.tracer, "visiting", None)
        try:
            # Tracing would fill any gap in the metadata from the node that is being visited.
            if kind != "call_function" or old is None or not meta.data.keys() >= {"from_node", *old.meta}:
                raise _UnusualError
            (data, nodes), (named_data, named_nodes) = split(args), split(kwargs.values())
        except _UnusualError:
            old = None
        if old is None:  # not in the handler, where a failure would be blamed on that error
            return trace(self, kind, target, args, kwargs, meta)
        result = self.interpreter.call_function(
            target, tuple(data), dict(zip(kwargs, named_data, strict=True))
        )
        is_overload = isinstance(target, torch._ops.OpOverload)
        name = graph._target_to_str(target.overloadpacket.__name__) if is_overload else None
        node = graph.create_node(
            kind, target, tuple(nodes), dict(zip(kwargs, named_nodes, strict=True)), name
        )
        node.meta.update(meta.data)
        if type(result) is FakeTensor:
            node.meta["val"], node.meta["tensor_meta"] = result, None
        else:
            self.tracer.set_metadata(node, result)
        return ProxyValue(result, Proxy(node, self.tracer))

    _ExportPassBase.ExportInterpreter.run_node, _ExportPassBase.ExportTracer.create_node = (
        run_node,
        create_node,
    )
    _ExportPassBase._fx, _ExportPassBase.placeholder = copy_or_trace, placeholder


def _compile_on_demand() -> None:
    """Each pass has its graph written out as Python and compiled, though few of those graphs are ever run."""
    module_type = torch.fx.GraphModule
    compile_now, code, text = module_type.recompile, module_type.code.fget, module_type.__str__

    class Pending:
        """This stands for `forward` in the class that each module has to itself, and for its code."""

        def __init__(self, module: Any) -> None:
            self._module = weakref.ref(module)

        def __get__(self, module: Any, kind: Any) -> Any:
            compile_now(self._module() if module is None else module)
            return kind.forward if module is None else module.forward

        def __getattr__(self, name: str) -> Any:
            return getattr(compile_now(self._module()), name)

    def recompile(module: Any) -> Any:
        if isinstance(generator := module.graph._codegen, torch.fx.graph._PyTreeCodeGen):
            module._in_spec, module._out_spec = generator.pytree_info.in_spec, generator.pytree_info.out_spec
        type(module).forward = pending = Pending(module)
        module._recompile_submodules()
        return pending

    def once_compiled(read: Callable[[Any], str]) -> Callable[[Any], str]:
        return lambda module: (module.forward, read(module))[1]

    module_type.recompile = recompile
    module_type.code, module_type.__str__ = property(once_compiled(code)), once_compiled(text)


def _list_operators_once() -> None:
    """Each trace loads all the composite operators again for every namespace. Only new ones need it."""
    from torch._export import utils

    load = utils._materialize_cpp_cia_ops
    load_for = functools.cache(lambda libraries: load())
    utils._materialize_cpp_cia_ops = lambda: load_for(
        (len(torch.library._defs), len(torch.ops.loaded_libraries))
    )


def _search_histograms_in_numpy() -> None:
    """The observer indexes a tensor in a Python loop. NumPy compares the same float32 values far sooner."""
    from torchao.quantization.pt2e.observer import HistogramObserver

    search = HistogramObserver._non_linear_param_search
    light = types.SimpleNamespace(
        sum=torch.sum, cumsum=lambda *args, **named: torch.cumsum(*args, **named).numpy()
    )
    names = {**search.__globals__, "torch": light}
    HistogramObserver._non_linear_param_search = types.FunctionType(search.__code__, names)
