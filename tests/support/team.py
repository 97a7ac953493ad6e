"""A team's own steps, which record the rows that they are called on."""

from cuvee.core import kinds

# Each call: the step's label, and the row's `id`.
calls = []


class Watch:
    """Drops the rows whose id divides by `drop`, and capitalises those that divide by `shout`."""

    version = "1"
    columns = ("id",)

    def __init__(self, label, drop=0, shout=0, reads=""):
        self.label, self.drop, self.shout, self.reads = label, drop, shout, reads

    def __call__(self, sample):
        number = int(sample.column("id"))
        calls.append((self.label, number))
        if self.reads and len(str(getattr(sample, self.reads))) % 7 == 0:
            return "unlucky"
        if self.shout and number % self.shout == 0:
            sample.rewrite(str.upper, "shouted")
        return "multiple" if self.drop and number % self.drop == 0 else None


class Fixable(Watch):
    """Another step, whose code and version a test can change."""


def called(label):
    """The ids of the rows that the step with this label was called on."""
    return sorted(number for its_label, number in calls if its_label == label)


def install(project, monkeypatch, **steps):
    """Register `name=module:attribute` as a package would, for this process only."""
    project.write("site/team-1.dist-info/METADATA", "Name: team\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in steps.items()]
    project.write("site/team-1.dist-info/entry_points.txt", "\n".join(["[cuvee.curation]", *lines]))
    monkeypatch.syspath_prepend(project.folder / "site")
    kinds._installed.cache_clear()
