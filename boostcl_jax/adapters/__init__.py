"""Ways to fit a pretrained backbone to tasks. `protocol` says what an adapter is.

- None of the weights, or all: `frozen` and `fine_tuned`.
- Prompts: one for each task in `task_prompts`, or chosen by each image's query in `pools` and `coda`.
- A small change such as LoRA, from `peft`. `first_task`, `averaged` and `experts` decide which tasks train it.
"""
