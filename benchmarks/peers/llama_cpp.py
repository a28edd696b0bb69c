"""llama.cpp's server as a peer, with the same weights in the same dtype. Needs `llama-server` and `gguf`."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import torch

from benchmarks.work import Job
from wack_lens import Protocol
from wack_lens.engine.core import Engine


def can_run(plain: Any) -> bool:
    simple = plain.config.model_type == "llama" and plain.config.rope_parameters["rope_type"] == "default"
    simple = simple and plain.config.hidden_size % 64 == 0  # it crashes on the tests' tiny heads
    return bool(simple and plain.device.type == "cpu" and shutil.which("llama-server") and find_spec("gguf"))


def _convert(plain: Any, tokenizer: Any, path: Path) -> None:
    import gguf

    config, writer = plain.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("default")  # never used, since prompts are sent as token ids
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges(list(map(" ".join, merges)))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in plain.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        target = names.get_name(name, (".weight",))
        if weight.dtype == torch.bfloat16 and weight.ndim == 2:
            raw = weight.detach().contiguous().view(torch.uint8).numpy()
            writer.add_tensor(target, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(target, weight.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(plain: Any, engine: Engine, protocol: Protocol, slots: int) -> Iterator[Callable]:
    """Yields a function that labels jobs and returns their answers. The server listens on a socket file."""
    with TemporaryDirectory() as folder:
        weights, socket = Path(folder, "model.gguf"), f"{folder}/server.sock"
        _convert(plain, engine.tokens.tokenizer, weights)
        options = {"-m": weights, "--host": socket, "-np": slots, "-c": 256 * slots, "--cache-ram": 0}
        options |= {
            "-t": torch.get_num_threads(),
            "--poll": 0,
        }  # its keys are float16 by default, its fastest
        command = ["llama-server", "--offline", *(str(word) for pair in options.items() for word in pair)]
        client = httpx.Client(
            transport=httpx.HTTPTransport(uds=socket), base_url="http://localhost", timeout=600
        )
        with (
            client,
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        ):
            try:
                while not _is_ready(client):
                    if server.poll() is not None:
                        raise RuntimeError(f"llama-server ended with status {server.returncode}.")
                    time.sleep(0.2)
                yield partial(_label, client, protocol, slots)
            finally:
                server.terminate()


def _is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def _label(client: httpx.Client, protocol: Protocol, slots: int, jobs: Sequence[Job]) -> list[list[int]]:
    """A question's samples are forked from one prefill (`n_cmpl`), and a slot's cache keeps the shots."""
    common = {"samplers": ["temperature"], "stop": ["\n"] * protocol.whole_line, "return_tokens": True}

    def complete(prompt: list[int], room: int, temperature: float = 0, copies: int = 1) -> Any:
        request = {"prompt": prompt, "n_predict": room, "temperature": temperature, "n_cmpl": copies}
        return client.post("/completion", json=common | request).raise_for_status().json()

    def test(job: Job) -> None:
        complete(job.knowledge, job.room, protocol.temperature, protocol.n_samples)
        complete(job.knowledge, job.room)

    with ThreadPoolExecutor(max(1, slots // protocol.n_samples)) as pool:
        list(pool.map(test, jobs))
    with ThreadPoolExecutor(slots) as pool:
        return list(pool.map(lambda job: complete(job.setting, job.room)["tokens"], jobs))
