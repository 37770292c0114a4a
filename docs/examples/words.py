text = open("/usr/share/common-licenses/GPL-3").read() * 40
words = text.lower().split()
index = {}
for position, word in enumerate(words):
    index.setdefault(word, []).append(position)
pairs = set(zip(words, words[1:]))
print(len(index), len(pairs))
