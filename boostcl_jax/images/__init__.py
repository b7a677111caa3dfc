"""From a file to pixels on a device.

1. `sets` holds labelled images by reference, and opens none.
2. `decoding` turns one into upright 8-bit RGB, as a model's `reading` says: with `colour` and `repairs`, and with
   `samples` and `tiff` for more bits or bands. `spool` keeps the result for later passes.
3. A *view* is the square that the backbone sees. On the host, Pillow makes it (`views`, `distortions`). On a device,
   `rendering` and `bicubic` make the same view from choices that the host has drawn (`crop_plans`).
4. `loader` batches the views for passes without gradients, and `feed` for training. Both work ahead on `threads`.
"""
