import java.util.ArrayList;
import java.util.Scanner;

public class Grow {
    public static void main(String[] arguments) {
        Runtime runtime = Runtime.getRuntime();
        ArrayList<byte[]> kept = new ArrayList<>();
        for (Scanner input = new Scanner(System.in); input.hasNextInt(); ) {
            for (int i = input.nextInt() == 2 ? 200000 : 0; i > 0; i--) kept.add(new byte[1000]);
            System.out.println("size " + (runtime.totalMemory() - runtime.freeMemory()));
        }
    }
}
