import sys

for line in sys.stdin:
    kept = [(i, i + 0.5) for i in range(400_000 if line == "2\n" else 0)]
    print("size -", flush=True)
