"""The `cubinet` command. Only the module of the command that runs is imported, to start quickly."""

import importlib
import signal
from typing import Any

import click

from cubinet import Error, __version__

from .errors import UsageError

_INTERRUPTED = 128 + signal.SIGINT
_MODULES = {
    "bench": "commands.bench",
    "build": "commands.build",
    "cache": "commands.machine",
    "check": "commands.check",
    "diff": "commands.review",
    "doctor": "commands.machine",
    "export": "commands.export",
    "list": "commands.review",
    "merge": "commands.ship",
    "new": "commands.new",
    "pack": "commands.ship",
    "rebuild": "commands.build",
    "report": "commands.review",
    "verify": "commands.verify",
}


class _Commands(click.Group):
    """Loads commands when they are wanted, and reports mistakes without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f".{_MODULES[cmd_name]}", __package__)
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(message) from None
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        except Error as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="cubinet %(version)s")
def main() -> None:
    """Compile GPU kernels ahead of time into a catalog of cubins; check it, and ship it."""
