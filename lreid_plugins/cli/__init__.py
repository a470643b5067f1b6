"""`lreid-bench`. Commands import their work when they run, so that --help needs no torch."""

import errno
import io
import logging
import signal
import sys
import threading
from functools import partial
from importlib import import_module
from typing import Any

import click

import lreid_plugins
from lreid_plugins._utils import Interrupted, TrainingError, UserError
from lreid_plugins.cli.launch import torchrun_rank
from lreid_plugins.cli.options import warn_about_repeats

UNFINISHED = 75  # EX_TEMPFAIL: try again.
COMMANDS = """run compare resume extend eval report embed search threshold gallery
    upgrade export purge data list describe new_plugin"""
BAD_PATH = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
GROUP_FLAGS = ("-h", "--help", "--version")


class StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar stands in for the stream while it is shown.
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


class Bench(click.Group):
    """Makes `run` the default command, and turns errors into messages and exit statuses."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in GROUP_FLAGS:
            args = ["run", *args]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        inner = getattr(command, "commands", {}).get(rest[0]) if rest else None
        if not torchrun_rank():
            warn_about_repeats(inner or command, rest)
        return name, command, rest

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands]

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A table must not fail in an ASCII locale.
            sys.stdout.reconfigure(errors="backslashreplace")
        log, handler = logging.getLogger("lreid_plugins"), StderrHandler()
        log.addHandler(handler)
        log.setLevel(logging.ERROR if torchrun_rank() else logging.INFO)
        ctx.call_on_close(lambda: log.removeHandler(handler))
        if threading.current_thread() is threading.main_thread():
            # SIGINT too, since a script's background job starts with it ignored.
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, signal.default_int_handler)
                ctx.call_on_close(partial(signal.signal, number, previous))
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As under `| head`, which click handles.
            raise
        except OSError as error:
            cause = f"{error.filename or 'A file'}: {error.strerror or error}"
            if error.errno not in BAD_PATH and error.errno != errno.ENOSPC:
                raise
            click.echo(f"Error: {cause}. Check the path, its permissions and the disk.", err=True)
            ctx.exit(2 if error.errno in BAD_PATH else 1)
        except (UserError, TrainingError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, UserError) else 1)
        except (Interrupted, KeyboardInterrupt) as error:
            click.echo(str(error) or "Stopped, unfinished. Run the same command again.", err=True)
            ctx.exit(UNFINISHED)


@click.group(cls=Bench, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(lreid_plugins.__version__, message="lreid_plugins %(version)s")
def main() -> None:
    """Lifelong person re-identification: learn domains in turn, and score them all after each.

    `run` is the default command. Try it on generated people:

    \b
      lreid-bench --strategy aka

    Exit status: 0 done, 1 failed, 2 bad input, 3 or 4 from `eval --against`,
    3 from `gallery check` and `gallery erase`, 75 stopped and can be resumed.
    """


for name in COMMANDS.split():
    command = import_module(f"{__name__}.{name}").command
    command.name = name.replace("_", "-")  # The manual's reference reads it.
    main.add_command(command)
