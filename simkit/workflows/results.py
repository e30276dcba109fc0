"""Result folders."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from simkit.config.errors import InputError
from simkit.data.documents import read_document, write_yaml
from simkit.data.files import check_format, publishing
from simkit.evaluation.result import Result

_TABLES = ("scores", "runs", "series")


def save_result(result: Result, out: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Write a result with its report. The folder appears whole or not at all."""
    from simkit.report.page import write_csv, write_json
    from simkit.report.study_report import write_report

    with publishing(Path(out), overwrite) as folder:
        write_json(result.summary, folder / "summary.json")
        write_yaml(result.scenario, folder / "scenario.yaml")
        write_csv(result.scores, folder / "scores.csv")
        for name in _TABLES:
            result.tables[name].to_parquet(folder / f"{name}.parquet")
        if isinstance(result.forecast_file, Path):
            shutil.copyfile(result.forecast_file, folder / "forecasts.parquet")
        elif result.forecast_file:
            result.forecast_file.seek(0)
            with (folder / "forecasts.parquet").open("wb") as file:
                shutil.copyfileobj(result.forecast_file, file)
        with suppress(InputError):  # there may be no winner, or one that is not a saveable kind
            result.winner.save(folder / "winner.simkit")
        write_report(result, folder)
    result.folder = Path(out)
    return result.folder


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open a result folder. Nothing in it is run."""
    import pandas as pd

    from simkit.workflows.deploy import load_agent

    folder = Path(path)
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder}: it has no summary.json; name a folder that `simkit run` or `compare` wrote.")
    try:
        summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        check_format(summary["format"], folder / "summary.json")
        if "agents" not in summary:
            raise InputError(f"{folder}: it comes from `simkit {summary['kind']}`; run that again to renew its report.")
        tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in _TABLES}
        forecasts, winner = folder / "forecasts.parquet", folder / "winner.simkit"
        trained = {summary["best"][0]: load_agent(winner)} if winner.exists() else {}
        scenario = dict(read_document(folder / "scenario.yaml").content)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise _damaged(folder, error) from error
    result = Result(summary, scenario, tables, forecasts.resolve() if forecasts.exists() else None, trained)
    result.folder = folder
    return result


def _damaged(folder: Path, error: Exception) -> InputError:
    reason = f"{type(error).__name__}: {error}".splitlines()[0]
    return InputError(f"{folder}: the result is damaged ({reason:.150}); run its scenario.yaml again.")


def redraw(path: str | os.PathLike[str]) -> Path:
    """Draw a stored result's report again. Its scores are not touched."""
    from simkit.report.study_report import write_report

    result, folder = load_result(path), Path(path)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        try:
            write_report(result, Path(name))
        except OSError:
            raise
        except Exception as error:
            raise _damaged(folder, error) from error
        if (folder / "figures").is_symlink():
            (folder / "figures").unlink()
        (folder / "figures").mkdir(exist_ok=True)
        for file in [*Path(name).glob("figures/*"), Path(name) / "report.html"]:
            file.replace(folder / file.relative_to(name))
    return folder / "report.html"
