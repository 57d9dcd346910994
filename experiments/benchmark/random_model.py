"""Write a checkpoint of Llama-3-8B's shape with random weights. Speed depends on the shape alone."""

from pathlib import Path
from typing import Annotated

import torch
import transformers
import typer

from sbb_lens.models import save_transformers

SHAPE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def main(
    output_directory: Path,
    tokenizer: Annotated[str, typer.Option(help="A model name or directory.")] = "allenai/OLMo-2-0425-1B-Instruct",
) -> None:
    loaded_tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    config = transformers.LlamaConfig(**SHAPE, eos_token_id=loaded_tokenizer.eos_token_id)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    save_transformers(model, loaded_tokenizer, output_directory)


if __name__ == "__main__":
    typer.run(main)
