import java.util.stream.IntStream;

public class Main {
	public static void main(String[] arguments) throws Exception {
		System.out.println(IntStream.range(0, 100000).parallel().mapToObj(Integer::toString).distinct().count());
		System.out.println(new ProcessBuilder("true").start().waitFor());
	}
}
