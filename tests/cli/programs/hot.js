function mixNumbers(count) {
  let value = 0;
  for (let i = 0; i < count; i++) value = (value * 31 + i) % 1000003;
  return value;
}

function runRounds() {
  let sum = 0;
  for (let round = 0; round < 200; round++) sum += mixNumbers(200000);
  return sum;
}

runRounds();
console.log(process.pid);
