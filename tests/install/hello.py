import os
import sys

import asyncpool

assert asyncpool.__file__.startswith(os.environ["PYTHONPATH"]), "found another installation"
with asyncpool.Pool(sys.argv[1]) as pool:
    print(pool.query("SELECT CONCAT('hello, ', ?)", ["world"]).rows[0][0])
