"""The exports of engine.wit. This is imported when the engine is built, and what it leaves in memory is the engine."""

import gc
import json

import wit_world
from componentize_py_types import Err

from . import errors, memory, program, setup
from .functions import Function, exported_functions

_functions: dict[str, Function] = {}


class WitWorld(wit_world.WitWorld):
    def compile(self, entry: str, files: list[tuple[str, bytes]]) -> tuple[str, bytes]:
        try:
            effects, compiled = program.compile_script(entry, dict(files))
        except Exception as error:
            raise Err(errors.summary(error)) from None
        return json.dumps(effects), compiled

    def load(self, compiled: bytes) -> str:
        try:
            _functions.update(exported_functions(program.run_top_level(compiled)))
        except BaseException as error:
            raise Err(errors.summary(error)) from None
        finally:
            setup.LOG.flush()
        # Collecting writes to every object that it looks at, which would copy the snapshot's pages.
        gc.freeze()
        return json.dumps([function.describe(name) for name, function in _functions.items()])

    def call(self, function: str, arguments: str) -> str:
        try:
            setup.reseed()
            return _functions[function].call(arguments)
        except BaseException as error:
            raise Err(errors.as_failure(error)) from None
        finally:
            setup.LOG.flush()


setup.prepare_interpreter()
memory.warm_up()
memory.fill_gaps()
