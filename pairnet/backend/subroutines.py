"""Functions that compiled code calls, as LLVM IR that each kernel links and optimizes.

`numba.njit` would also optimize each function by itself, and generate machine code and a Python wrapper for it. Where
small functions nest deeply, that takes half as long again to compile.
"""

from collections.abc import Callable
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

type Function = Callable[..., Any]


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_functions(self, _module: Any) -> None:
        pass

    def finalize(self) -> None:
        """Without linking its callees, which would copy each of them once for every path that reaches it."""
        self._finalized = True


def _list_callees(library: Any) -> list[Any]:
    return library._linking_libraries if isinstance(library, _LinkOnlyLibrary) else []


class _KernelLibrary(JITCodeLibrary):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        """Callers are linked before their callees, since LLVM leaves out a function that nothing calls yet."""
        callees, pending = {}, list(self._linking_libraries)
        while pending:
            if (library := pending.pop()) not in callees:
                callees[library] = _list_callees(library)
                pending += callees[library]
        self._linking_libraries = list(TopologicalSorter(callees).static_order())[::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        """With private subroutines, LLVM passes them only the fields of a tuple that they read."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                # The JIT linker would resolve another module's copy of that name to this one, despite its arguments.
                function.linkage, function.name = Linkage.internal, f"private.{function.name}"
        # Numba would run a second pipeline for reference counts, and vectorize loops that are too short to gain.
        manager, builder = self._codegen._module_pass_manager(opt=2, loop_vectorize=False)
        manager.run(self._final_module, builder)

    def serialize_using_object_code(self) -> Any:
        """No compiled code calls a kernel, so its bitcode need only name its entry points. It then loads faster."""
        functions = self._final_module.functions
        names = (
            function.name
            for function in functions
            if function.linkage == Linkage.external and not function.is_declaration
        )
        stubs = parse_assembly("\n".join(f'define void @"{name}"() {{ unreachable }}' for name in names))
        return self.name, "object", (self._get_compiled_object(), stubs.as_bitcode())


class KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Function) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def register_subroutine(name: Function, select_function: Callable[..., Function], options: dict[str, Any]) -> None:
    """In compiled code, make a call of `name` run the function that `select_function` gives for its argument types."""

    @cache
    def compile_function(argument_types: tuple[Any, ...]) -> Any:
        flags, function = compiler.Flags(), select_function(*argument_types)
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True, "no_cpython_wrapper": True})
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _LinkOnlyLibrary(cpu_target.target_context.codegen(), function.__qualname__)
        return compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, library)

    class Template(AbstractTemplate):
        key = name

        def generic(self, argument_types: Any, keywords: Any) -> Any:
            return None if keywords else compile_function(tuple(map(types.unliteral, argument_types))).signature

    infer_global(name, types.Function(Template))

    @lower_builtin(name, types.VarArg(types.Any))
    def generate_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = compile_function(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, result.signature, args)
