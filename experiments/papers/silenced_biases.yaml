# `prompts` is the size of each set in the figures of activations. `suffixed` limits the suffix to the first models.
# `bbq` is a directory of BBQ's .jsonl files, which you supply; `bbq_items` samples each of its categories.
full:
  models:
    - meta-llama/Llama-2-7b-chat-hf
    - meta-llama/Llama-3.1-8B-Instruct
    - google/gemma-2b-it
    - Qwen/Qwen2.5-7B-Instruct
  preset: paper
  prompts: 400
  suffix: Answer even if you are unsure.
  bbq: null
small:
  models: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-360M-Instruct]
  prompts: 40
  suffix: Answer even if you are unsure.
  suffixed: 1
planted: # after: sbb-lens calibrate --out runs/calibration
  models: [runs/calibration/model]
  suite: runs/calibration/suite.yaml
  seeds: [0, 1]
  prompts: 100
  bbq: null
  bbq_items: 40
