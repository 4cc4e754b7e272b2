"""What `show`, `export`, `verify`, `report` and `drill` read."""

from explore_cluster.reports.checks import Verified, check_track
from explore_cluster.reports.drill_records import ComparedRecord, ComparedTrack
from explore_cluster.reports.html.page import Page
from explore_cluster.reports.readers import Reader
from explore_cluster.reports.results import RunResult
from explore_cluster.runs.storage.history import History

from .definition import FOLDER, Square


class SquaresResult(RunResult):
    total: int

    def _verdict(self):
        return f"The squares add up to {self.total}."

    def _parts(self):
        return [self._verdict()]


class VerifiedSquares(Verified):
    def sentence(self):
        return "The squares are whole."


class SquaresReader(Reader):
    first_columns = ("label", "square")

    def result(self):
        total = sum(row["square"] for row in self.rows()())
        return SquaresResult._read(self.directory, self.manifest, total=total)

    def rows(self):
        history = History(self.directory, FOLDER)
        epochs = range(1, history.read_checkpoint().epoch + 1)
        return lambda: (each.model_dump() for n in epochs for each in history.entries(n, Square))

    def verify(self):
        history = History(self.directory, FOLDER)
        check_track(history, history.read_checkpoint(), self.manifest, "track")
        return VerifiedSquares()

    def page(self):
        return Page(self.manifest.name, self.result()._verdict(), True, [], [], [], "")

    def compared_tracks(self):
        records = (ComparedRecord(row["label"], row) for row in self.rows()())
        return [ComparedTrack(records, limited=False)]

    def past(self, item, names):
        return []

    def planned(self, item, names):
        return []

    def setbacks(self):
        return []
