"""Runs each program in a forked child, so that PyTorch is imported only once for all of them."""

import json
import os
import sys

import torch

torch.set_num_threads(1)
children = {}
for program in sys.argv[1:]:
    if not (pid := os.fork()):
        sys.modules["program"] = type(sys)("program")
        scope = vars(sys.modules["program"])
        scope["__file__"] = os.path.abspath(program)
        with open(program) as file:
            exec(compile(file.read(), scope["__file__"], "exec"), scope)
        sys.exit()
    os.waitpid(pid, 0)
    children[program] = pid
print(json.dumps(children))
