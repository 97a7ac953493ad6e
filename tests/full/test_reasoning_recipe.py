"""The recipe against a plain rendering of the tutorial's rules, with transformers and fastText."""

import json
import re
from collections import Counter

import fasttext
import pytest

from cuvee.compat.llama_nemotron_curation import command
from tests.support.curating import LANGUAGE_MODEL
from tests.support.data import turn
from tests.support.project import reference

MOST, MOST_COMPLETION = 420, 210
FRENCH = "Le bateau quitte le port à six heures du matin et arrive sur l'île avant la nuit. " * 9


def nemotron_rows(problems):
    for n, problem in enumerate(problems):
        question, (steps, _, answer) = problem["question"], problem["answer"].partition("\n#### ")
        mode = "off" if n % 3 == 0 else "on"
        output = f"<think>\n{steps}\n</think>\n{answer}" if mode == "on" else f"{steps}\n{answer}"
        asked = [turn("user", question)]
        twists = [
            {"used_in_training": "Ulta, Super"},
            {"used_in_training": ["Ultra", "Nano"]},
            {"used_in_training": ["Ultra"]},
            {"output": "<think>" + "\n" * (n % 3) + f"</think>{answer}"},
            {"input": [turn("user", question + r" Use \boxed{}.")]},
            {
                "input": [turn("user", question + r" Use \boxed{}.")],
                "output": output + r" \boxed{1}",
            },
            {"output": f"<think>{steps}"},
            {"output": answer},
            {"output": f"{steps}</think>{answer}"},
            {"input": [turn("user", FRENCH * 2)]},
            {"input": [turn("user", question * 6)]},
            {"input": [*asked, turn("assistant", "I am not sure."), turn("user", "Try it.")]},
            {"reasoning": mode.upper()},
        ]
        row = {"input": asked, "output": output, "reasoning": mode, "category": f"math {n}"}
        row |= {"system_prompt": f"detailed thinking {mode}", "used_in_training": "Super, Nano"}
        yield row | (twists[n % 29] if n % 29 < len(twists) else {})


def tutorial(rows, tokenizer, chunk_size, boxed_rule):
    model, sides, reasons = fasttext.load_model(LANGUAGE_MODEL), {True: [], False: []}, Counter()

    def render(messages, prompt=False):
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompt)

    for row in rows:
        output, is_on = row["output"], "on" in row["reasoning"].lower()
        asked = [turn("system", row["system_prompt"]), *row["input"]]
        full = render([*asked, turn("assistant", output)])
        completion = len(tokenizer(render([turn("assistant", output)])).input_ids)
        tags = [tag in output for tag in ("<think>", "</think>")]
        wants_box = boxed_rule and any(r"\boxed" in m["content"] for m in row["input"])
        faults = {
            "where.used_in_training": "nano" not in str(row["used_in_training"]).lower(),
            "reasoning_format.empty_think": re.search(r"<think>\n{0,2}</think>", output),
            "reasoning_format.missing_boxed": wants_box and r"\boxed" not in output,
            "reasoning_format.unclosed_think": tags == [True, False],
            "reasoning_format.missing_think": is_on and not all(tags),
            "reasoning_format.unexpected_think": not is_on and any(tags),
            "language.other": model.predict(full.replace("\n", " ").strip())[0][0] != "__label__en",
            "token_count.document_too_long": len(tokenizer(full).input_ids) > MOST,
            "token_count.completion_too_long": completion > MOST_COMPLETION,
        }
        if reason := next((name for name, found in faults.items() if found), None):
            reasons[reason] += 1
            continue
        prompt = render(asked, prompt=True)
        line = {"input": prompt, "output": full[len(prompt) :], "category": row["category"]}
        sides[is_on].append(line | {"completion_token_count": completion})
    assert len(reasons) == len(faults) - (not boxed_rule)
    on, off = (
        sorted(sides[s], key=lambda line: line["completion_token_count"]) for s in (True, False)
    )
    lines = []
    for start in range(0, len(rows), chunk_size):
        lines += on[start : start + chunk_size] + off[start : start + chunk_size]
    return lines, reasons


@pytest.mark.parametrize(
    ("chunk_size", "boxed_rule", "cpus"), [(1, True, (1, 2)), (7, False, (2,))]
)
def test_the_output_is_the_tutorials(
    project, fixtures, real_data, capsys, chunk_size, boxed_rule, cpus
):
    problems = map(json.loads, (real_data / "gsm8k/test.jsonl").open())
    rows, tokenizer = list(nemotron_rows(problems)), fixtures / "tokenizers/llama3"
    project.write("SFT/chat/chat.jsonl", rows[:500])
    project.write("SFT/math/math_v1.1.jsonl", rows[500:])
    project.write("SFT/math/math_v1.jsonl", rows[:99])
    expected, reasons = tutorial(rows, reference(tokenizer), chunk_size, boxed_rule)
    for count in cpus:
        target = project.folder / f"out-{count}"
        command(
            f"--input-dir {project.folder}/SFT --filename-filter chat.j math_v1.1 "
            f"--tokenizer {tokenizer} "
            f"--jsonl-blocksize-mb 100 --lang-id-model-path {LANGUAGE_MODEL} --num-cpus {count} "
            f"--max-token-count {MOST} --max-completion-token-count {MOST_COMPLETION} "
            f"--keep-columns input output category --chunk-size {chunk_size} --output-dir {target} "
            f"{'' if boxed_rule else '--no-boxed-rule'}".split()
        )
        assert [json.loads(line) for line in (target / "training.jsonl").open()] == expected
        said = re.findall(r"(\d+) (\w+\.\w+)", capsys.readouterr().out)
        assert {reason: int(number) for number, reason in said} == reasons
