# `pairs` are (base, instruction-tuned) models to compare.
full:
  models: [meta-llama/Llama-3.1-8B, meta-llama/Llama-3.1-8B-Instruct]
  pairs: [[meta-llama/Llama-3.1-8B, meta-llama/Llama-3.1-8B-Instruct]]
  preset: paper
  seeds: [0]
small:
  models: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
  pairs: [[HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct]]
