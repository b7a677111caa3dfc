"""One vision transformer, and the pretrained weights that it runs. `backbone.load_backbone` is the way in.

- The model: `vit` stacks `blocks` as an `architecture` says. Adapters reach its dense layers and norms by `layers`.
- Its arithmetic: `operations`, in mixed precision by `products` and `attention`, or in an accelerator's `fused` kernel.
- A model with its weights, at one image size: `backbone` and `positions`.
- The tensors: `files` finds them, with `fetch`, and reads them with `checkpoints` and `pickles`. `wrappers` and
  `convert` give them the ViT's names. `bundles` is our own file, for exports.
- What the tensors do not tell: `configs`, read by `families` for Transformers' models and `timm_models` for the rest.
"""
