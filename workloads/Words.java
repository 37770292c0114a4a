import java.util.Map;
import java.util.TreeMap;

// Counts words in a sorted map. Most of the run is the JVM starting and compiling this file.
public class Words {
    public static void main(String[] arguments) {
        Map<String, Integer> counts = new TreeMap<>();
        for (int i = 0; i < 200_000; i++)
            counts.merge("word-" + i * 7919 % 10_007, 1, Integer::sum);
        System.out.println(counts.size());
    }
}
