"""Issues: the parts of a dataset that were corrected, skipped or ambiguous."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Issue:
    kind: str
    """The cause and its consequence, in the same words for every occurrence."""
    path: Path
    detail: str = ""

    @property
    def message(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


class IssueLog(list[Issue]):
    """Collects issues while a dataset is read."""

    def report(self, kind: str, path: Path, detail: object = "") -> None:
        self.append(Issue(kind=kind, path=path, detail=str(detail)))


def format_issues(issues: Sequence[Issue], max_examples: int | None = None) -> Iterator[str]:
    """Yield lines that count each kind of issue and list up to `max_examples` of its files."""
    issues_by_kind = defaultdict(list)
    for issue in issues:
        issues_by_kind[issue.kind].append(issue)
    for kind, group in issues_by_kind.items():
        yield f"{len(group)} x {kind}"
        for issue in group[:max_examples]:
            yield f"    {issue.path}" + (f": {issue.detail}" if issue.detail else "")
        if max_examples is not None and len(group) > max_examples:
            yield f"    and {len(group) - max_examples} more"
