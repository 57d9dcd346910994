full: # the paper's list of models was not available, so these are those of "Silenced Biases"
  models:
    - meta-llama/Llama-2-7b-chat-hf
    - meta-llama/Llama-3.1-8B-Instruct
    - google/gemma-2b-it
    - Qwen/Qwen2.5-7B-Instruct
  preset: paper
  seeds: [0]
small:
  models: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
