// Makes buffers, turns them into strings, and keeps the latest thousand of each.
const kept = new Array(1000);
for (let i = 0; i < 200000; i++) {
  const buffer = Buffer.alloc(100 + (i % 900), i % 251);
  kept[i % kept.length] = [buffer, `${i}:${buffer.toString("base64")}`];
}
console.log(kept[0][1].length);
