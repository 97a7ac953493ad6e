"""`token_count`: limits on a document's or a completion's tokens."""

from cuvee.curation.sample import Sample
from cuvee.spec.curation import TokenCount


def token_count(limits: TokenCount, sample: Sample) -> str | None:
    if limits.of == "completion":
        count = sample.completion_tokens
    else:
        framed = not sample.messages if limits.special_tokens is None else limits.special_tokens
        count = sample.count_tokens(sample.templated, framed)
    if limits.min is not None and count < limits.min:
        return f"{limits.of}_too_short: {count} tokens"
    if limits.max is not None and count > limits.max:
        return f"{limits.of}_too_long: {count} tokens"
    return None
