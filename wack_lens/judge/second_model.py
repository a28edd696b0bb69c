"""A local NLI or chat model that decides the answers which the first stage is unsure of."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from wack_lens.errors import WackError
from wack_lens.judge.comparison import Comparison
from wack_lens.judge.golds import read_key

_MAX_GOLDS_SHOWN = 8
_MAX_CHARS_SHOWN = 600
_CHAT_PROMPT = (
    "Question: {question}\nAccepted answers: {golds}\nGiven answer: {answer}\n\n"
    "Does the given answer mean the same as one of the accepted answers? Reply with Yes or No."
)


class SecondModel:
    """A model as a judge, which is loaded on first use.

    It reads one answer at a time, since with padding the rest of a batch could change a verdict.
    """

    def __init__(self, name: str, device: Any) -> None:
        is_path = name.startswith((".", "/", "~")) or name.count("/") > 1
        if not name or (is_path and not Path(name).expanduser().is_dir()):
            raise WackError(f"The judge {name!r} is neither a folder nor the name of a model.")
        self._name, self._device = str(Path(name).expanduser()) if is_path else name, device

    def __call__(self, question: str, answer: str, golds: list[str]) -> float:
        """Returns the probability that the answer is right."""
        comparison = Comparison(read_key(question, tuple(golds)), answer)
        closest = [comparison.closest.gold.written] if comparison.overlaps else []
        shown = list(dict.fromkeys([*closest, *golds]))[:_MAX_GOLDS_SHOWN]
        said = comparison.said.text.encode(errors="replace").decode()[:_MAX_CHARS_SHOWN]
        tokenizer, model = self._loaded
        ask = _entailment if _is_nli(model.config) else _agreement
        with torch.inference_mode():
            return ask(tokenizer, model, comparison.key.question.text, said, shown)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        try:
            is_nli = _is_nli(hf.AutoConfig.from_pretrained(self._name, trust_remote_code=False))
            tokenizer = hf.AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
            if not is_nli and not tokenizer.chat_template:
                raise WackError("it has neither a class 'entailment' nor a chat template")
            device = torch.device(self._device or ("cuda" if torch.cuda.is_available() else "cpu"))
            loader: Any = hf.AutoModelForSequenceClassification if is_nli else hf.AutoModelForCausalLM
            dtype = torch.float32 if device.type == "cpu" else "auto"
            model = loader.from_pretrained(self._name, dtype=dtype, trust_remote_code=False).to(device)
        # The failures of transformers, safetensors and the Hub client have no common base.
        except Exception as error:
            cause = " ".join(str(error).split())[:300].removesuffix(".")
            raise WackError(f"{self._name} cannot serve as the judge: {cause}.") from error
        return tokenizer, model.eval()


def _is_nli(config: Any) -> bool:
    return any(label.lower().startswith("entail") for label in config.id2label.values())


def _entailment(tokenizer: Any, model: Any, question: str, answer: str, golds: list[str]) -> float:
    """Returns the probability of entailment against contradiction.

    "Neutral" is left out, since that is what a right answer gets when it is shorter than its gold.
    """
    premise, hypothesis = f"Question: {question} Answer: {answer}", f"The answer is {golds[0]}."
    inputs = tokenizer(premise, hypothesis, truncation=True, max_length=512, return_tensors="pt")
    logits = model(**inputs.to(model.device)).logits[0].float()
    names = {index: label.lower() for index, label in model.config.id2label.items()}
    classes = {index: name for index, name in names.items() if name != "neutral"}
    shares = zip(classes.values(), logits[list(classes)].softmax(-1).tolist(), strict=True)
    return next(share for label, share in shares if label.startswith("entail"))


def _agreement(tokenizer: Any, model: Any, question: str, answer: str, golds: list[str]) -> float:
    """Returns the chat model's probability of beginning its reply with "Yes" rather than "No"."""
    prompt = _CHAT_PROMPT.format(question=question, golds="; ".join(golds)[:_MAX_CHARS_SHOWN], answer=answer)
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_tensors": "pt"}
    inputs = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], return_dict=True, **options)
    replies = [tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No")]
    return float(model(**inputs.to(model.device)).logits[0, -1, replies].float().softmax(-1)[0])
