"""Makes and drops functions that differ only in their name, their file or their line.

It prints how many had the address of an earlier one.
"""

addresses = []
for number in range(200):
    name, gap = f"made_{number // 4:03}", "\n" * (number % 2)
    text = f"def {name}():\n{gap}    bytearray({1_000_000 + number * 100})"
    names = {}
    exec(compile(text, f"<text {number // 2:03}>", "exec"), names)
    names[name]()
    addresses.append(id(names[name].__code__))
    names.clear()
print(len(addresses) - len(set(addresses)))
