"""A chat's images and files, checked and turned into what one model can read.

`reader` is the way in. It gives each image to `images`, which fetches it and has `image_decoder`
check it. It gives each file to `files`, which has `pdf` read a PDF in a child process.
"""
