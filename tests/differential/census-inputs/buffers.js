const kept = [];
process.stdin.on("data", (line) => {
  if (line == "2\n") for (let i = 0; i < 400; i++) kept.push(Buffer.alloc(100000, 1));
  console.log(`size ${process.memoryUsage().arrayBuffers}`);
});
