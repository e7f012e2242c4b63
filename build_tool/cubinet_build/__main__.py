"""The entry of the `cubinet` command. It imports nothing that a server's installation may lack."""

import sys

from cubinet import __version__

from .requirements import absent_modules, installation_advice


def main() -> None:
    try:
        from .cli import main as run_command

        run_command(prog_name="cubinet")
    except ModuleNotFoundError as error:
        absent = absent_modules()
        if str(error.name).partition(".")[0] not in absent:
            raise
        if sys.argv[1:] == ["--version"]:  # which a server may well ask
            print(f"cubinet {__version__}")
            return
        sys.exit(f"Error: {installation_advice(absent)}")


if __name__ == "__main__":
    main()
